"""The hypotheses that a search has ended, and the drafts that a search with constraints must beat."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from seqrl.errors import InputError
from seqrl.records import Hypotheses
from seqrl.search.beams import Beams
from seqrl.search.plan import Plan

COUNTED_SHARE = 0.85  # chosen on Multi30k's validation set: more lets filler in, and less loses words


class Drafts:
    """What a search finds without its lexical constraints [B, W, T], and what that tells the search with them.

    A constraint that the model finds unlikely costs much, and dividing by the length spreads that cost over any filler.
    Not dividing at all favours outputs that leave things out. So length counts, but only up to nearly the best draft's.
    """

    def __init__(self, drafts: Hypotheses, plan: Plan, len_penalty: float, only_best: bool) -> None:
        meets = drafts.valid & plan.strategy.accepts_cut(plan.context_of(drafts)).view_as(drafts.valid)
        self.lengths = drafts.lengths[:, 0]  # [B] that of the best one
        self.stands = meets[:, 0]  # [B] whether the best one has its phrases, and so stays the best
        # [B] whether all that are wanted have, as those of a source without any do
        self.settled = (meets == drafts.valid)[:, : 1 if only_best else None].all(-1)
        counted = torch.where(self.stands, self.lengths, COUNTED_SHARE * self.lengths).clamp(min=1)
        self.counted = counted.masked_fill(self.settled, torch.inf)  # [B] the most tokens that a total is divided by
        excess = (drafts.lengths / self.counted[:, None]).clamp(min=1)
        self.kept = replace(drafts, scores=drafts.scores * excess**len_penalty).only(meets)

    def without_rivals(self, results: Hypotheses, source: Tensor) -> Hypotheses:
        """Results [G, n] of sources [G], without a draft found again and without any that ousts one that stands."""
        scores, finished = self.kept.scores[source, :1], self.kept.finished[source, :1]
        is_better = torch.where(results.finished == finished, results.scores > scores, results.finished)
        return results.only(results.valid & ~results.repeats & ~(is_better & self.stands[source, None]))


class Finished:
    """Keeps the best W results of each group: those that ended in EOS first, then by length-normalised score."""

    def __init__(self, plan: Plan, len_penalty: float, stop_early: bool, drafts: Drafts | None = None) -> None:
        self._plan, self._len_penalty, self._stop_early, self._drafts = plan, len_penalty, stop_early, drafts
        self._batch, self._vocabulary = plan.encoded.batch, plan.encoded.vocabulary
        shape, longest = (len(self._batch), plan.strategy.groups, plan.strategy.width), int(plan.limits.max())
        lengths = plan.limits.new_zeros(shape)
        self._best = Hypotheses(
            tokens=lengths.new_full((*shape, longest), self._vocabulary.pad),
            lengths=lengths,
            log_probs=lengths.new_zeros(*shape, longest, dtype=torch.float32),
            scores=torch.full_like(lengths, -torch.inf, dtype=torch.float32),
            finished=torch.zeros_like(lengths, dtype=torch.bool),
            origins=torch.zeros_like(lengths),
        )
        # For errors: each group's best row when it last ran, padded with -1, and whether it ever scored NaN.
        self._latest = lengths.new_full((*shape[:2], longest), -1)
        self._saw_nan = lengths.new_zeros(shape[:2], dtype=torch.bool)
        if drafts is not None:
            for name, draft in vars(best_first(drafts.kept, shape[-1])).items():
                vars(self._best)[name][:, 0][tuple(map(slice, draft.shape))] = draft

    def add(self, beams: Beams, candidates: Beams, ending: Tensor) -> None:
        """Offer the candidates of `beams` where `ending` [G, C] is true. Only a group's first W candidates may end."""
        at, width = (beams.source, beams.slot), self._best.scores.size(-1)
        self._saw_nan[at] |= candidates.totals.isnan().any(-1)
        latest = self._latest[..., : beams.step]
        latest[at] = torch.where(beams.alive[:, :1], beams.tokens[:, 0], latest[at])
        if ending.is_cpu and not ending.any():
            return  # asking would make a GPU wait
        offered = self._as_hypotheses(candidates, ending & candidates.alive).columns(slice(width))
        both = side_by_side([self._best.map(lambda kept: kept[at]), offered])
        if self._drafts is not None:
            both = self._drafts.without_rivals(both, beams.source)
        for kept, best in zip(vars(self._best).values(), vars(best_first(both, width)).values(), strict=True):
            kept[at] = best

    def is_done(self, beams: Beams) -> Tensor:
        """[G] whether a group has its W results and, unless the search stops early, no row can still beat one."""
        worst = self._best.scores[beams.source, beams.slot].amin(-1)
        if self._stop_early:
            # Rows that rush to their constraints end early, and must not stop those that get there in their time.
            is_late = self._drafts is None or self._drafts.lengths[beams.source] <= beams.step
            return (worst > -torch.inf) & is_late
        best, limits = beams.totals.amax(-1), self._plan.limits[beams.source].float()
        return worst >= torch.maximum(best / self._divisor(beams, limits), best / self._divisor(beams, beams.step))

    def _divisor(self, beams: Beams, length: Tensor | int) -> Tensor | float:
        """[G] or one for all: what the total of an output of this length is divided by."""
        counted = length if self._drafts is None else self._drafts.counted[beams.source].clamp(max=length)
        return counted**self._len_penalty

    def results(self) -> Hypotheses:
        """[B, K, T], as wide as the longest."""
        self._refuse(self._saw_nan, "are NaN. If this is training, the model has diverged: lower the learning rate")
        lost = ~self._best.valid.any(-1) & self._plan.insists
        self._refuse(lost, "allow no token: the search options contradict each other there")
        best = self._without_violations(self._best.map(lambda tensor: tensor.flatten(0, 1)))
        has_result = best.valid.any(-1).view_as(self._saw_nan)
        self._refuse(~has_result & self._plan.insists, "reach the length limit before the constraints are met")
        results = best.map(lambda tensor: tensor.view(len(self._batch), -1, *tensor.shape[2:]))
        longest = int(results.lengths.max())
        return replace(results, tokens=results.tokens[..., :longest], log_probs=results.log_probs[..., :longest])

    def _without_violations(self, groups: Hypotheses) -> Hypotheses:
        if not (groups.valid & ~groups.finished).any():
            return groups
        context = self._plan.context_of(self._best.map(lambda tensor: tensor.flatten(1, 2)))
        kept = groups.finished | self._plan.accepts_cut(context).view_as(groups.finished)
        return best_first(groups.only(kept), kept.size(1))

    def _refuse(self, failed: Tensor, problem: str) -> None:
        if failed.any():
            source, group = failed.nonzero()[0].tolist()
            tokens = self._vocabulary.spell([token for token in self._latest[source, group].tolist() if token >= 0])
            where = f"{self._batch.examples[source].describe()}, after {' '.join(map(str, tokens[-20:]))!r},"
            raise InputError(f"the scores for {where} {problem}")

    def _as_hypotheses(self, rows: Beams, ending: Tensor) -> Hypotheses:
        room = 0, self._best.tokens.size(-1) - rows.step
        return Hypotheses(
            tokens=F.pad(rows.tokens, room, value=self._vocabulary.pad),
            lengths=ending * rows.step,
            log_probs=F.pad(rows.log_probs, room),
            scores=torch.where(ending, (rows.totals.T / self._divisor(rows, rows.step)).T, -torch.inf),
            finished=ending & self._plan.finished(rows),
            origins=rows.origins,
        )


def best_first(groups: Hypotheses, count: int) -> Hypotheses:
    """The best `count` of each group [G, n]."""
    by_score = groups.scores.argsort(dim=1, descending=True, stable=True)
    by_finish = groups.finished.gather(1, by_score).byte().argsort(dim=1, descending=True, stable=True)
    best = torch.arange(len(by_score), device=by_score.device)[:, None], by_score.gather(1, by_finish[:, :count])
    return groups.map(lambda tensor: tensor[best])


def side_by_side(parts: Sequence[Hypotheses]) -> Hypotheses:
    """Each group's hypotheses from all the parts, which are equally wide."""
    return Hypotheses(**{name: torch.cat([vars(part)[name] for part in parts], 1) for name in vars(parts[0])})
