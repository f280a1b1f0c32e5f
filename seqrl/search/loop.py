"""The one decoding loop."""

import math
from dataclasses import KW_ONLY, dataclass, field

import torch
from torch import Tensor

from seqrl.core.vocabulary import Vocabulary
from seqrl.errors import require
from seqrl.records import Batch, Hypotheses, Sequences
from seqrl.search.beams import Beams
from seqrl.search.finished import Drafts, Finished
from seqrl.search.plan import Plan, PlanSettings
from seqrl.search.strategies.sampling import stream_keys


def steps_between_drops(device: torch.device) -> int:
    """Dropping ended rows makes the host wait for a GPU."""
    return 1 if device.type == "cpu" else 8


@dataclass(frozen=True)
class Loop(PlanSettings):
    """The settings of one pass over a batch."""

    _: KW_ONLY
    len_penalty: float = 1.0
    stop_early: bool = True
    seed: int | None = None
    _only_best: bool = field(default=False, repr=False)  # whether each source's other results may be incomplete

    def __post_init__(self) -> None:
        require(0 < self.temperature < math.inf, f"temperature must be above 0, not {self.temperature}")
        # Beyond that, a length to this power can overflow fp32.
        require(abs(self.len_penalty) <= 10, f"len_penalty must be from -10 to 10, not {self.len_penalty}")
        require(0 <= self.max_len_a < math.inf, f"max_len_a must be at least 0, not {self.max_len_a}")
        require(self.max_len_b >= 0, f"max_len_b must be at least 0, not {self.max_len_b}")
        require(self.max_len_a + self.max_len_b > 0, "max_len_a and max_len_b leave no room for a token")

    def run(self, plan: Plan, seed: int | None = None, starts: Tensor | None = None) -> Hypotheses:
        """K hypotheses for each source, which grow from one empty row or from k with the scores `starts` [B, k]."""
        with torch.inference_mode():
            keys = self._keys(plan.encoded.batch, seed)
            if (unconstrained := plan.for_drafts()) is None:
                results = self._search(plan, keys, starts)
            else:
                drafts = Drafts(self._search(unconstrained, keys, starts), plan, self.len_penalty, self._only_best)
                results = drafts.kept if drafts.settled.all() else self._search(plan, keys, starts, drafts)
        # Autocast has cached weights that were cast without a graph; a pass that reused them would train nothing.
        torch.clear_autocast_cache()
        return results.map(Tensor.clone)  # which autograd may save

    def _search(self, plan: Plan, keys: Tensor, starts: Tensor | None, drafts: Drafts | None = None) -> Hypotheses:
        encoded, strategy, limits = plan.encoded, plan.strategy, plan.limits
        stepper, pool = plan.start(keys), Finished(plan, self.len_penalty, self.stop_early, drafts)
        beams = Beams.start(keys, strategy.groups, strategy.width, starts)
        if drafts is not None:
            beams.end(drafts.settled[:, None])

        for length in range(1, int(limits.max()) + 1):
            step = stepper.advance(beams.last_tokens(encoded.batch.prompt), beams.parents.flatten())
            if length == 1 and strategy.width == 1:
                stepper.expect_no_forks()
            scores = plan.next_token_scores(step.logits.float(), beams.context(encoded, step.attention))  # [G * W, V]
            candidates = beams.extend(strategy.choose(scores.unflatten(0, beams.totals.shape), beams))
            del step, scores  # so that the next logits can take their memory

            ending = (candidates.tokens[..., -1] == encoded.vocabulary.eos) | (limits[beams.source, None] <= length)
            pool.add(beams, candidates, ending)
            candidates.end(ending)
            beams = candidates.take(ending.byte().argsort(dim=1, stable=True)[:, : strategy.width])
            beams.end(pool.is_done(beams)[:, None])

            if length % steps_between_drops(limits.device) == 0:
                beams = beams.without_ended_groups()
                if len(beams.source) == 0:
                    break
        return pool.results()

    def texts(self, vocabulary: Vocabulary, outputs: Sequences) -> list[list[str]]:
        """The text of outputs [B, K, T], without `symbols_to_strip_from_output` and this search's own `eos`."""
        hidden = [*self.symbols_to_strip_from_output, *([] if self.eos is None else [self.eos])]
        tokens = outputs.tokens % vocabulary.size  # as in `detokenize`
        kept = outputs.mask & ~torch.isin(tokens, tokens.new_tensor(hidden))
        first = (~kept).byte().argsort(dim=-1, stable=True)
        return vocabulary.detokenize(Sequences(tokens.gather(-1, first), kept.sum(-1)))

    def _keys(self, batch: Batch, seed: int | None) -> Tensor:
        seed = self.seed if seed is None else seed
        if seed is None:
            # A search that draws nothing leaves the generator alone, so validation does not change a training run.
            seed = int(torch.randint(2**62, ())) if self.strategy.is_random else 0
        return stream_keys(seed, batch.examples, self.strategy.groups).to(batch.prompt.device)
