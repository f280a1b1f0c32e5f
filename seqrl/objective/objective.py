"""The loss: (1 − λ) · label-smoothed cross-entropy + λ · a sequence-level loss.

`Objective.__call__` mixes the two halves, which follow it. All that depends on the kind of job is decided in `job.py`.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast, get_args

import torch
from torch import Tensor

from seqrl.core.encoded import Encoded
from seqrl.core.translator import Translator
from seqrl.criteria import Criterion, LeaveOneOut, label_smoothed_cross_entropy
from seqrl.errors import InputError, require
from seqrl.objective.anchor import AnchorOptions
from seqrl.objective.candidates import Control, SamplingOptions, after_reference, controlled, searcher_for
from seqrl.objective.diagnostics import Stopwatch, Watchdog, rollout_metrics
from seqrl.objective.job import JobFacts
from seqrl.objective.precision import RolloutDtype, RolloutPrecision
from seqrl.objective.prices import PriceOptions, Prices
from seqrl.objective.schedule import Schedule
from seqrl.objective.teacher import Target, Teacher, TeacherOptions
from seqrl.records import Batch, Example, Hypotheses, Loss, Rewards, Rollout, Sequences, TokenScores
from seqrl.requirements import Requirement
from seqrl.requirements.files import given
from seqrl.rewards import BLEU, Classifier, Reward, WeightedSum
from seqrl.rewards.composite import Keeping, add_scores
from seqrl.search import Searcher
from seqrl.search.policy import Policy, policy_of

NO_LIKELIHOOD = ". Give references or data.parallel, or set lambda_ratio to 1, with no schedule or likelihood control"
NO_PLAN = "likelihood_steps auto needs TranslatorModule. In your own loop, give a number"


@dataclass
class Outcome:
    """One batch's loss, and what describes it without a graph."""

    terms: dict[str, tuple[float, Loss]]  # each one's weight and value, by its name in the logs
    metrics: dict[str, Tensor]  # scalars
    rollout: Rollout | None = None  # as the criterion saw it; None at λ = 0
    rewards: Rewards | None = None  # the rollout's true rewards in detail, if it is a new one

    @property
    def loss(self) -> Tensor:
        return torch.stack([weight * loss.mean for weight, loss in self.terms.values()]).sum()


class Objective:
    """The loss of a translator on a batch. Each term is a mean, so λ means the same at any batch size.

    Requirements add three parts. A teacher mends what cross-entropy learns from, prices are taken from the rewards of
    samples that fail, and an anchor holds the rest of the model where it was.

    Args:
        rewards: What the samples are scored by, as a weighted sum. The default is sentence BLEU.
        criterion: The sequence-level loss, such as LeaveOneOut, SelfCritical or Risk, or your own by class path.
        lambda_ratio: λ, the weight of the sequence-level loss. At 0 nothing is generated; at 1 the references serve
            the rewards only.
        rl_k: Samples or candidates for each source, in place of `search.beam_size`, which is 4.
        max_decoding_len: A fixed limit on a sample's tokens, in place of the one in `search` that follows the source.
        search: How samples are drawn. A candidate-set criterion takes any search.
        seq_keep_reference: Add each source's first reference to the candidates of a candidate-set criterion.
        kl_weight: The weight of a penalty for moving away from the starting model, of which a copy is then kept.
        entropy_weight: The weight of a bonus for entropy.
        schedule: A likelihood warm-up, and ramps for λ and the temperature.
        control: Train with a constant reward, with each source's rewards shuffled, or on likelihood alone.
        label_smoothing: The probability that cross-entropy spreads over the whole vocabulary.
        sentence_avg: Average cross-entropy over sentences, not tokens.
        requirements: Rules that the outputs must follow, as a list of {rate, guard} or a YAML file that holds one.
        kl_model: A model to stay close to, in place of the starting model. It must have the same vocabulary.
        rollout_dtype: Draw the samples in this precision. Importance weights make up for the difference.
        importance_cap: The most that a sample weighs. It is 2 with `rollout_dtype`, and else there are no weights.
        keep: A reward that says what an output must preserve, such as BLEU against the source. Below its level it
            scales the other rewards down, and above that it gives nothing more.
        keep_level: That level. By default what the references of the training data reach.
        teacher: With requirements: how targets are mended, and what they weigh.
        prices: With requirements: what a sample pays for missing one.
        anchor: With requirements: how firmly the model is held to its start.
    """

    def __init__(
        self,
        rewards: list[Reward] | None = None,
        criterion: Criterion = LeaveOneOut(),
        *,
        lambda_ratio: float = 0.5,
        rl_k: int | None = None,
        max_decoding_len: int | None = None,
        search: SamplingOptions = SamplingOptions(),
        seq_keep_reference: bool = False,
        kl_weight: float = 0.0,
        entropy_weight: float = 0.0,
        schedule: Schedule = Schedule(),
        control: Control | None = None,
        label_smoothing: float = 0.1,
        sentence_avg: bool = False,
        requirements: list[Requirement] | str | None = None,
        kl_model: str | None = None,
        rollout_dtype: RolloutDtype | None = None,
        importance_cap: float | None = None,
        keep: Reward | None = None,
        keep_level: float | None = None,
        teacher: TeacherOptions = TeacherOptions(),
        prices: PriceOptions = PriceOptions(),
        anchor: AnchorOptions = AnchorOptions(),
    ) -> None:
        require(0 <= lambda_ratio <= 1, f"lambda_ratio must be between 0 and 1, not {lambda_ratio}")
        require(0 <= label_smoothing < 1, f"label_smoothing must be at least 0 and below 1, not {label_smoothing}")
        require(0 <= kl_weight < math.inf, f"kl_weight must be at least 0, not {kl_weight}")
        require(0 <= entropy_weight < math.inf, f"entropy_weight must be at least 0, not {entropy_weight}")
        controls = get_args(Control)
        require(control is None or control in controls, f"control is one of {', '.join(controls)}, not {control!r}")
        require(lambda_ratio > 0 or control in (None, "likelihood"), f"control {control} needs a lambda_ratio above 0")
        require(keep is None or rewards is not None, "keep scales the other rewards, so give some in rewards")
        require(keep_level is None or keep is not None, "keep_level needs keep")
        summed = WeightedSum([BLEU()] if rewards is None else rewards)
        self.keeping = None if keep is None else Keeping(summed, keep, keep_level)
        self.reward: Reward = self.keeping or summed
        self.criterion, self.schedule, self.control = criterion, schedule, control
        self.lambda_ratio = 0.0 if control == "likelihood" else lambda_ratio
        self.searcher = searcher_for(criterion, search, rl_k, max_decoding_len, seq_keep_reference)
        candidates = self.searcher.strategy.groups * self.searcher.strategy.width + seq_keep_reference
        require(control != "shuffled" or candidates > 1, "control shuffled needs an rl_k of at least 2")
        if self.lambda_ratio > 0:
            self.reward.check_outputs(candidates, "Raise rl_k")
        self.seq_keep_reference = seq_keep_reference
        self._precision = RolloutPrecision(rollout_dtype, importance_cap, criterion)
        self.kl_weight, self.entropy_weight = kl_weight, entropy_weight
        self.label_smoothing, self.sentence_avg = label_smoothing, sentence_avg
        self.requirements = given(requirements)
        # Whether cross-entropy learns the teacher's targets.
        self.teaches = bool(self.requirements) and self.lambda_ratio > 0 and control is None
        self.teacher = Teacher(self.requirements, self.searcher, teacher)
        self.prices = Prices(self.requirements, prices)
        self._anchoring = anchor
        self.job = JobFacts(
            self.reward,
            self.requirements,
            schedule,
            kl_model,
            has_own_rewards=rewards is not None,
            draws_samples=self.lambda_ratio > 0,
            compares_samples=bool(kl_weight or criterion.needs_starting_model),
        )
        self._watchdog, self.stopwatch = Watchdog(), Stopwatch()
        self._calls = self._rollouts = 0

    @property
    def own_classifiers(self) -> list[Classifier]:
        """The rewards whose classifier training has to make."""
        return [part for part in self.reward.parts() if isinstance(part, Classifier) and part.labels is not None]

    def check(self, examples: Sequence[Example], parallel: Sequence[Example] = ()) -> None:
        """Refuse, before training starts, examples that a term cannot use. Cross-entropy takes `parallel`, if any."""
        job, has_likelihood = self.job, self.schedule.lambda_ratio(0, self.lambda_ratio) < 1
        require(
            not parallel or self.control == "likelihood" or (job.draws_samples and has_likelihood),
            f"a parallel corpus beside the training corpus needs both losses, but lambda_ratio is {self.lambda_ratio}",
        )
        job.learn_from(examples, [*examples, *parallel])
        job.has_parallel = bool(parallel)
        self.requirements.check(examples, "the training corpus")
        is_used = job.kl_model is None or job.compares_samples or job.stays_close
        require(is_used, "kl_model needs kl_weight, the criterion Preference, or requirements")
        if job.draws_samples:
            for reward in job.rewards_in_use:
                reward.check(examples)
            if self.keeping is not None:
                self.keeping.find_level(parallel or examples)
            if self.seq_keep_reference:
                _require_references(examples, "seq_keep_reference", advice="")
        if has_likelihood and (job.learns_references or not self.teaches):
            _require_references(parallel or examples)

    def start_from(self, translator: Translator) -> None:
        """Keep a frozen copy of the starting model, if a term needs one. By default it is the first call's model."""
        self.job.start_from(translator)

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint keeps for requirements. It is the same on every device."""
        start = {} if self.job.anchor is None else self.job.anchor.state_dict()
        targets = {key: tuple(target) for key, target in self.teacher.targets.items()}
        return self.prices.state_dict() | {"start": start, "targets": targets}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Call `start_from` first."""
        self.prices.load_state_dict(state)
        self.teacher.targets = {key: Target(*fields) for key, fields in state.get("targets", {}).items()}
        if self.job.anchor is not None:
            self.job.anchor.load_state_dict(state.get("start", {}))

    def __call__(
        self,
        translator: Translator,
        batch: Batch,
        seed: int | None = None,
        step: int | None = None,
        rollout: Rollout | None = None,
    ) -> Outcome:
        """The mixed loss.

        Args:
            translator: The model.
            batch: Its input.
            seed: Fixes the samples. It should differ from step to step.
            step: The updates so far, for the schedule. By default the calls so far.
            rollout: An earlier outcome's for this batch, to learn from again.
        """
        step, self._calls = self._calls if step is None else step, self._calls + 1
        job, pairs = self.job, batch.parallel or batch
        if job.has_references is None:  # a plain loop need not call `check`
            job.learn_from(batch.examples, pairs.examples)
        job.has_parallel |= batch.parallel is not None
        if self.keeping is not None:
            self.keeping.find_level(pairs.examples)
        require(not job.planned.is_auto, NO_PLAN)
        job.place_anchor(translator, step)

        ratio, outcome = job.planned.lambda_ratio(step, self.lambda_ratio), Outcome({}, {})
        if ratio > 0:
            outcome = self._sequence_outcome(translator, batch, seed, step, rollout)
            outcome.terms = {name: (ratio * weight, loss) for name, (weight, loss) in outcome.terms.items()}
        if ratio < 1:
            outcome.terms |= {name: (1 - ratio, loss) for name, loss in self._token_losses(translator, pairs).items()}

        metrics = outcome.metrics | {name: loss.mean for name, (_, loss) in outcome.terms.items()}
        if self.schedule != Schedule():
            temperature = job.planned.temperature(step, self.searcher.temperature)
            metrics |= {"lambda_ratio": torch.tensor(ratio), "temperature": torch.tensor(temperature)}
        metrics["loss"] = outcome.loss
        return replace(outcome, metrics={name: value.detach() for name, value in metrics.items()})

    def size(self, term: str, batch: Batch) -> int:
        """What a term's count is proportional to, as far as that is known before sampling."""
        target = (batch.parallel or batch).target
        by_token = term in ("ce_loss", "anchor_loss") and not self.sentence_avg
        return int(target.lengths.sum()) if by_token and target is not None else len(batch)

    # The half that λ weighs: samples are drawn, rewarded, and scored again with a gradient.

    def _sequence_outcome(
        self, translator: Translator, batch: Batch, seed: int | None, step: int, rollout: Rollout | None
    ) -> Outcome:
        encoded, metrics, rewards = _encode(translator, batch).encoded, {}, None
        if rollout is None:
            drawn, rewards = self.roll_out(translator, encoded, seed, step)
            rollout = controlled(drawn, self.control)
            is_own = drawn.valid  # [B, K]. A reference among the candidates says nothing of the model.
            is_own[:, 0] &= not self.seq_keep_reference
            advantages = self.criterion.advantages(rollout)
            metrics = rollout_metrics(drawn, advantages, rewards, is_own, self.searcher.strategy.is_random)
            self._watchdog.observe(metrics)
            metrics |= self.prices.update(batch.examples, rewards.parts, is_own) if self.requirements else {}
        losses = self.sequence_losses(encoded, rollout)
        rollout.updates += 1
        if rollout.updates == self.criterion.updates_per_rollout:  # until then its advantages must not move
            self.criterion.observe(rollout)
        weights = {"rl_loss": 1.0, "kl": self.kl_weight, "sequence_entropy": -self.entropy_weight}
        terms = {name: (weights[name], loss) for name, loss in losses.items()}
        return Outcome(terms, metrics | self._precision.metrics, rollout, rewards)

    def roll_out(
        self, translator: Translator, encoded: Encoded, seed: int | None = None, step: int = 0
    ) -> tuple[Rollout, Rewards]:
        """Draw and reward the samples. Also gives their rewards in detail, before the price of missed requirements."""
        self._rollouts += 1
        if seed is None and self.searcher.seed is not None:
            seed = hash((self.searcher.seed, self._rollouts))  # or every epoch would repeat the same draws
        policy, batch = policy_of(encoded), encoded.batch
        searcher = replace(self.searcher, temperature=self.job.planned.temperature(step, self.searcher.temperature))
        with self.stopwatch.timing("sampling"), self._precision.sampling(batch.prompt.device):
            outputs = searcher(encoded, seed)
        if self.seq_keep_reference:
            _require_references(batch.examples, "seq_keep_reference", advice="")
            outputs = after_reference(cast(Sequences, batch.target), outputs, policy.vocabulary.pad)
        with self.stopwatch.timing("rewards"):
            texts = policy.texts(outputs, searcher)
            rewards = self._rewards(policy, outputs, texts, searcher)
            priced = unpriced = rewards.total.to(outputs.tokens.device)  # [B, K]
            if self.keeping is not None and (highest := rewards.total.nan_to_num().max()) > 0:
                priced = unpriced / highest  # so that λ and the prices mean the same for rewards of any scale
            if self.requirements:
                penalty, credits = self.prices.charge(batch.examples, outputs, texts)
                priced, rewards.parts = add_scores([priced, -penalty]), rewards.parts | credits
        samples, greedy_rewards = (slice(-1), priced[:, -1]) if self.criterion.needs_greedy else (slice(None), None)
        texts = [row[samples] for row in texts]
        rollout = Rollout(outputs.columns(samples), priced[:, samples], greedy_rewards, texts, searcher.temperature)
        parts = {name: part[:, samples] for name, part in rewards.parts.items()}
        return rollout, Rewards(unpriced[:, samples], parts, rewards.notes)

    def _rewards(self, policy: Policy, outputs: Hypotheses, texts: list[list[str]], searcher: Searcher) -> Rewards:
        """With closeness to the anchor, if the job asks for that."""
        if self.job.anchor is None or not self.job.stays_close:
            return self.reward(policy.batch.examples, texts)
        sampler, weight = searcher if self.criterion.needs_sampling else None, self._anchoring.closeness
        close = torch.zeros(outputs.lengths.shape)  # [B, K]
        if weight:
            close = weight * self.job.anchor.log_ratio(policy, outputs, sampler).cpu()
        earned = self.reward(policy.batch.examples, texts) if self.job.rewards_in_use else Rewards(0 * close, {})
        return Rewards(add_scores([earned.total.cpu(), close]), earned.parts | {"closeness": close}, earned.notes)

    def sequence_losses(self, encoded: Encoded, rollout: Rollout) -> dict[str, Loss]:
        """The criterion's `rl_loss` and, if they have a weight, each sample's `kl` and `sequence_entropy`."""
        used, anchor = rollout.valid, self.job.anchor
        if not (self.kl_weight or self.entropy_weight):
            used &= self.criterion.uses(rollout)
            used[0, 0] |= ~used.any()  # with nothing to learn, the loss still needs a graph for `backward`
        outputs = Sequences(rollout.samples.tokens, rollout.samples.lengths * used)
        searcher = replace(self.searcher, temperature=rollout.temperature or self.searcher.temperature)
        sampler = searcher if self.criterion.needs_sampling else None
        start = _encode(anchor.model, encoded.batch) if anchor is not None and self.job.compares_samples else None
        scores = policy_of(encoded).score(outputs, sampler, self.entropy_weight > 0, start if self.kl_weight else None)
        if start is not None and self.criterion.needs_starting_model:
            scores.starting_log_probs = start.score(outputs, sampler).log_probs
        scores = self._precision.corrected(scores, rollout)
        losses = {"rl_loss": self.criterion(scores, rollout)}
        for name, by_token in (("kl", scores.kl), ("sequence_entropy", scores.entropy)):
            if by_token is not None:
                losses[name] = Loss(by_token.sum(), used.sum())
        return losses

    # The half that 1 − λ weighs: the likelihood of references or, with requirements, of the teacher's targets.

    def _token_losses(self, translator: Translator, batch: Batch) -> dict[str, Loss]:
        """Where a target is the anchor's own output, the loss is the divergence from its whole distribution."""
        if not self.teaches:
            return {"ce_loss": self.cross_entropy(translator, batch)}
        anchor = self.job.anchor
        if anchor is None or self.job.has_references or batch.target is not None:
            _require_references(batch.examples)
        # Without references, the anchor writes the outputs that the teacher mends.
        writer = translator if anchor is None or batch.target is not None else anchor.model
        with self.stopwatch.timing("the teacher"):
            targets, weights, is_anchors_output = self.teacher.lesson(writer, batch)
        # Dropout and label smoothing would move the model where it is meant to stay.
        start = _encode(anchor.model, targets) if anchor is not None and is_anchors_output.any() else None
        scores = _score_targets(translator.encode(targets, dropout=translator.training and start is None), start)
        if start is None:
            ce_loss, drift = self._weighted(scores, weights, self.label_smoothing), weights.new_zeros(())
        else:
            ce_loss = self._weighted(scores, weights * ~is_anchors_output, smoothing=0.0)
            drift = self._anchoring.weight * (weights * is_anchors_output * cast(Tensor, scores.kl)).sum()
        if anchor and self._anchoring.counterexamples and (found := self.teacher.counterexamples(anchor.model, batch)):
            changed, is_held = found
            scores = _score_targets(translator.encode(changed), _encode(anchor.model, changed))
            drift = drift + self._anchoring.counterexamples * (is_held * cast(Tensor, scores.kl)).sum()
        return {"ce_loss": ce_loss, "anchor_loss": Loss(drift, ce_loss.count)}

    def cross_entropy(self, translator: Translator, batch: Batch) -> Loss:
        """The loss on each example's first reference, with dropout if the translator is in training mode."""
        _require_references(batch.examples)
        scores = _score_targets(translator.encode(batch, dropout=translator.training))
        return self._weighted(scores, 1.0, self.label_smoothing)

    def _weighted(self, scores: TokenScores, weights: Tensor | float, smoothing: float) -> Loss:
        targets, means = weights * scores.log_probs, weights * cast(Tensor, scores.mean_log_probs)
        return label_smoothed_cross_entropy(targets, means, scores.mask, smoothing, self.sentence_avg)


def _encode(translator: Translator, batch: Batch) -> Policy:
    """Without dropout: samples are scored by the very distribution that they came from."""
    return policy_of(translator.encode(batch, dropout=False))


def _score_targets(encoded: Encoded, start: Policy | None = None) -> TokenScores:
    """[B, 1, T] for the batch's references."""
    target = cast(Sequences, encoded.batch.target)
    return policy_of(encoded).score(Sequences(target.tokens[:, None], target.lengths[:, None]), start=start)


def _require_references(examples: Sequence[Example], user: str = "cross-entropy", advice: str = NO_LIKELIHOOD) -> None:
    for example in examples:
        if not example.references:
            raise InputError(f"{user} needs references, and {example.describe()} has none{advice}")
