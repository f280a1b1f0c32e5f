"""Where a step under requirements spends its samples, and what it learns from where none of them passes."""

import random
from dataclasses import replace
from math import ceil

from seqrl.core.translator import Translator
from seqrl.objective.lagrangian import Lagrangian, Verdicts
from seqrl.protect.taking_out import with_stand_ins
from seqrl.records import Loss, Rollout, Sequences
from seqrl.requirements.repair import Attempt, Repair
from seqrl.search import Searcher, Translation
from seqrl.search.policy import Policy
from seqrl.search.strategies.base import Greedy
from seqrl.search.strategies.sampling import Sampling

LEAST_SHARE = 0.25  # of a batch's sources get samples, so that quality is also trained where nothing fails
PREFERENCE = 4  # how much likelier a source is to be one of those if a requirement applies to it
ATTEMPTS = (Attempt(4, pull=3),)  # the one further search of a source in training
REPAIR_WEIGHT = 2.0  # of a repaired output's log-probability, for each unit of the multiplier


class Explorer:
    """`searcher` draws the samples, and its rules hold in the other searches too."""

    def __init__(self, lagrangian: Lagrangian, searcher: Searcher) -> None:
        self._lagrangian, self._requirements = lagrangian, lagrangian.requirements
        self._repair = Repair(self._requirements, searcher, ATTEMPTS)

    def probe(self, policy: Policy, searcher: Searcher, seed: int | None) -> Verdicts:
        """How one output of each source fares: a sample or, in place of a beam's candidates, the greedy one."""
        own = searcher.strategy
        single = replace(searcher, strategy=Sampling(1, own.topk, own.topp) if isinstance(own, Sampling) else Greedy())
        examples, outputs = policy.batch.examples, policy.search(single, seed)
        texts = policy.texts(outputs, single)
        return self._lagrangian.verdicts(examples, outputs, self._lagrangian.credits(examples, outputs, texts))

    def repair_loss(self, policy: Policy, rollout: Rollout, verdicts: Verdicts, finder: Translator) -> tuple[Loss, int]:
        """Likelihood on outputs that pass, which `finder` has searched out and which no sample was. Also their number.

        A policy gradient cannot teach what the model does not write. An output weighs as much as its source's samples
        have paid for failing, so this loss fades as the rates are met.
        """
        examples, vocabulary, samples = policy.batch.examples, policy.vocabulary, rollout.samples
        # Without advice a beam finds little that samples do not, and costs as much as they do.
        advises = verdicts.counted.new_tensor([one.advises for one in self._requirements])
        failed = verdicts.counted & ~verdicts.passed  # [B, K, R]
        shares = failed.sum(1) / verdicts.counted.sum(1).clamp(min=1)
        weights = self._lagrangian.priced(advises * shares).amax(-1)  # [B]
        stuck = weights.nonzero()[:, 0].tolist() if vocabulary.only_text else []  # a search gives no more than that
        self._requirements.prepare((examples[b], examples[b].references[:1]) for b in stuck)
        stuck = [b for b in stuck if not self._requirements.reference_passes(examples[b])]  # which shows the way better
        rows = zip(rollout.texts, samples.finished.tolist(), failed.any(-1).tolist(), strict=True)
        failures = [
            [Translation(text, ended) for text, ended, fails in zip(*row, strict=True) if fails] for row in rows
        ]
        found = self._repair(finder, [examples[b] for b in stuck], [failures[b] for b in stuck])
        texts = {b: one.text for b, one in zip(stuck, found, strict=True) if one and one.text not in rollout.texts[b]}
        count = samples.lengths.new_tensor(len(examples))
        if not texts:
            return Loss(weights.new_zeros(()), count), 0
        if protected := policy.batch.protected:
            texts = {b: with_stand_ins(text, protected[b]) for b, text in texts.items()}
        tokens = dict(zip(texts, vocabulary.tokenize(list(texts.values())), strict=True))
        ended = [[*tokens[b], vocabulary.eos] if b in tokens else [] for b in range(len(examples))]
        targets = Sequences.pad(ended, vocabulary.pad).to(count.device)
        scores = policy.score(Sequences(targets.tokens[:, None], targets.lengths[:, None]))
        return Loss(-REPAIR_WEIGHT * (weights * scores.log_probs.sum((1, 2))).sum(), count), len(texts)


def worth_sampling(probes: Verdicts, step: int) -> list[int]:
    """The places of the sources whose probe failed, and of as many others as it takes to make up the least share.

    Their samples are drawn anew, so the choice changes how much a source weighs, and not what it teaches.
    """
    failed = (probes.credits < 1).flatten(1).any(1).tolist()
    draws, applies = random.Random(step), probes.counted.flatten(1).any(1).tolist()
    waits = [
        0 if fails else draws.expovariate(PREFERENCE if own else 1) for fails, own in zip(failed, applies, strict=True)
    ]
    order = sorted(range(len(waits)), key=waits.__getitem__)
    return sorted(order[: max(sum(failed), ceil(LEAST_SHARE * len(failed)))])
