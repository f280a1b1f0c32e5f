"""(1 − λ) · label-smoothed cross-entropy + λ · a sequence-level loss."""

import logging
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
from seqrl.objective.anchor import Anchor, AnchorOptions
from seqrl.objective.candidates import Control, SamplingOptions, after_reference, controlled, searcher_for
from seqrl.objective.diagnostics import Stopwatch, Watchdog, rollout_metrics
from seqrl.objective.precision import RolloutDtype, RolloutPrecision
from seqrl.objective.prices import PriceOptions, Prices
from seqrl.objective.schedule import Schedule
from seqrl.objective.teacher import Target, Teacher, TeacherOptions
from seqrl.records import Batch, Example, Hypotheses, Loss, Rewards, Rollout, Sequences, TokenScores
from seqrl.requirements import Requirement
from seqrl.requirements.files import given
from seqrl.rewards import BLEU, Classifier, CopiedSource, Guarded, Reward, WeightedSum
from seqrl.rewards.composite import add_scores
from seqrl.rewards.guards.cheating import is_rewriting
from seqrl.rewards.keeping import Keeping
from seqrl.search import Searcher
from seqrl.search.policy import Policy, policy_of

log = logging.getLogger(__name__)

NO_LIKELIHOOD = ". Give references or data.parallel, or set lambda_ratio to 1, with no schedule or likelihood control"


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
        self.seq_keep_reference = seq_keep_reference
        self._precision = RolloutPrecision(rollout_dtype, importance_cap, criterion)
        self.kl_weight, self.entropy_weight = kl_weight, entropy_weight
        self.label_smoothing, self.sentence_avg = label_smoothing, sentence_avg
        self.requirements, self.kl_model = given(requirements), kl_model
        self.teacher = Teacher(self.requirements, self.searcher, teacher)
        self.prices = Prices(self.requirements, prices)
        self.anchor: Anchor | None = None  # once `start_from` has been given the model, if a term needs one
        self._anchoring = anchor
        self._planned: Schedule | None = None  # an automatic schedule, with its steps as far as they are known
        self.has_own_rewards = rewards is not None
        self._has_references: bool | None = None  # whether the training examples do, once they have been seen
        self._has_parallel = self.rewrites = False
        self._watchdog, self.stopwatch = Watchdog(), Stopwatch()
        self._calls = self._rollouts = 0

    @property
    def rewards_in_use(self) -> list[Reward]:
        """BLEU is no default for requirements on sources alone."""
        return [self.reward] if self.has_own_rewards or self._has_references or not self.requirements else []

    @property
    def own_classifiers(self) -> list[Classifier]:
        """The rewards whose classifier training has to make."""
        return [part for part in self.reward.parts() if isinstance(part, Classifier) and part.labels is not None]

    @property
    def stays_close(self) -> bool:
        """Whether samples are also rewarded for closeness to the starting model.

        With references that is left out unless the model is named or has seen them, or it would undo what they teach.
        """
        is_fit = not self._has_references or self.kl_model is not None or self._starts_after_warm_up
        return bool(self.requirements) and is_fit

    @property
    def _starts_after_warm_up(self) -> bool:
        has_warm_up = self.schedule.is_auto or bool(self.requirements and self.schedule.likelihood_steps)
        return has_warm_up and self.kl_model is None

    @property
    def start_moves(self) -> bool:
        """Whether the model to stay close to becomes the fine-tuned one."""
        return self._starts_after_warm_up and self.learns_references

    @property
    def learns_references(self) -> bool:
        """Whether cross-entropy has any, as far as the examples so far show."""
        return bool(self._has_references or self._has_parallel)

    @property
    def has_lessons(self) -> bool:
        """Whether cross-entropy has much to teach: references, or what a search finds with a guard's advice."""
        is_open = self._has_references is None  # without `check`, until the first batch
        return is_open or self.learns_references or any(rule.advises for rule in self.requirements)

    def plan_likelihood_steps(self, steps: int) -> None:
        """With an automatic schedule, the loop says before each step how many it expects, or has made."""
        self._planned = replace(self.schedule, likelihood_steps=steps, likelihood_share=None, lr_ratio=None)

    @property
    def _now(self) -> Schedule:
        return self._planned or self.schedule

    @property
    def teaches(self) -> bool:
        """Whether the requirements have a say in cross-entropy."""
        return bool(self.requirements) and self.lambda_ratio > 0 and self.control is None

    def check(self, examples: Sequence[Example], parallel: Sequence[Example] = ()) -> None:
        """Refuse, before training starts, examples that a term cannot use. Cross-entropy takes `parallel`, if any."""
        has_likelihood = self.schedule.lambda_ratio(0, self.lambda_ratio) < 1
        require(
            not parallel or self.control == "likelihood" or (self.lambda_ratio > 0 and has_likelihood),
            f"a parallel corpus beside the training corpus needs both losses, but lambda_ratio is {self.lambda_ratio}",
        )
        self._has_references, self._has_parallel = any(example.references for example in examples), bool(parallel)
        self._find_job([*examples, *parallel])
        self.requirements.check(examples, "the training corpus")
        require(
            self.kl_model is None or self._needs_anchor,
            "kl_model needs kl_weight, the criterion Preference, or requirements",
        )
        if self.lambda_ratio > 0:
            for reward in self.rewards_in_use:
                reward.check(examples)
            if self.keeping is not None:
                self.keeping.find_level(parallel or examples)
            if self.seq_keep_reference:
                _require_references(examples, "seq_keep_reference", advice="")
        if has_likelihood and (parallel or self._has_references or not self.teaches):
            _require_references(parallel or examples)

    def _find_job(self, examples: Sequence[Example]) -> None:
        """Whether it is to rewrite. Guards are told, since they see neither the parallel corpus nor `keep`."""
        rewrites = is_rewriting(examples)
        if rewrites is None and self.keeping is not None and not self.keeping.keep.needs_references:
            rewrites = True
        self.rewrites = bool(rewrites)
        if self.keeping is not None:
            self.keeping.rewrites = self.rewrites
        guards = [guard for part in self.reward.parts() if isinstance(part, Guarded) for guard in part.guards]
        for guard in (*guards, *(requirement.guard for requirement in self.requirements)):
            if isinstance(guard, CopiedSource) and guard.rewriting is None:
                guard.rewriting = rewrites

    def start_from(self, translator: Translator) -> None:
        """Keep a frozen copy of the starting model, if a term needs one. By default it is the first call's model."""
        if self.anchor is not None or self.lambda_ratio == 0 or not self._needs_anchor:
            return
        self.anchor = Anchor(translator, self.kl_model, can_move=self._starts_after_warm_up)
        if self.schedule.likelihood_steps and self.kl_model is None and not self._starts_after_warm_up:
            log.warning(
                "kl_weight and Preference pull towards the model from before schedule.likelihood_steps. "
                "To keep what those steps teach, make them a run of their own, and start from its model."
            )

    def place_anchor(self, translator: Translator, step: int) -> None:
        """Before a step. Once references have been learned, the model to stay close to is the fine-tuned one."""
        self.start_from(translator)
        if self.anchor is not None:
            self.anchor.beside(translator)
            if self.learns_references and step == self._now.first_steps:
                self.anchor.move_to(translator)

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint keeps for requirements. It is the same on every device."""
        start = {} if self.anchor is None else self.anchor.state_dict()
        targets = {key: tuple(target) for key, target in self.teacher.targets.items()}
        return self.prices.state_dict() | {"start": start, "targets": targets}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Call `start_from` first."""
        self.prices.load_state_dict(state)
        self.teacher.targets = {key: Target(*fields) for key, fields in state.get("targets", {}).items()}
        if self.anchor is not None:
            self.anchor.load_state_dict(state.get("start", {}))

    @property
    def _needs_anchor(self) -> bool:
        return bool(self.kl_weight or self.criterion.needs_starting_model or self.stays_close)

    def closeness(self, translator: Translator, examples: Sequence[Example], texts: Sequence[str]) -> float:
        """The texts' mean log-probability under the starting model."""
        self.anchor = self.anchor or Anchor(translator, self.kl_model)
        return self.anchor.mean_log_likelihood(translator, examples, texts)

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
        if self._has_references is None:  # a plain loop need not call `check`
            self._has_references = any(example.references for example in batch.examples)
            self._find_job((batch.parallel or batch).examples)
        self._has_parallel |= batch.parallel is not None
        if self.keeping is not None:
            self.keeping.find_level((batch.parallel or batch).examples)
        require(not self._now.is_auto, "likelihood_steps auto needs TranslatorModule. In your own loop, give a number")
        self.place_anchor(translator, step)
        ratio = self._now.lambda_ratio(step, self.lambda_ratio)
        outcome = self._sequence_outcome(translator, batch, seed, step, rollout) if ratio > 0 else Outcome({}, {})
        outcome.terms = {name: (ratio * weight, loss) for name, (weight, loss) in outcome.terms.items()}
        if ratio < 1:
            losses = self._likelihood_losses(translator, batch.parallel or batch)
            outcome.terms |= {name: (1 - ratio, loss) for name, loss in losses.items()}
        metrics = outcome.metrics | {name: loss.mean for name, (_, loss) in outcome.terms.items()}
        if self.schedule != Schedule():
            temperature = self._now.temperature(step, self.searcher.temperature)
            metrics |= {"lambda_ratio": torch.tensor(ratio), "temperature": torch.tensor(temperature)}
        metrics["loss"] = outcome.loss
        return replace(outcome, metrics={name: value.detach() for name, value in metrics.items()})

    def size(self, term: str, batch: Batch) -> int:
        """What a term's count is proportional to, as far as that is known before sampling."""
        target = (batch.parallel or batch).target
        by_token = term in ("ce_loss", "anchor_loss") and not self.sentence_avg
        return int(target.lengths.sum()) if by_token and target is not None else len(batch)

    def roll_out(
        self, translator: Translator, encoded: Encoded, seed: int | None = None, step: int = 0
    ) -> tuple[Rollout, Rewards]:
        """Draw and reward the samples. Also gives their rewards in detail, before the price of missed requirements."""
        self._rollouts += 1
        if seed is None and self.searcher.seed is not None:
            seed = hash((self.searcher.seed, self._rollouts))  # or every epoch would repeat the same draws
        policy, batch, searcher = policy_of(encoded), encoded.batch, self._searcher_at(step)
        with self.stopwatch.timing("sampling"), self._precision.sampling(batch.prompt.device):
            outputs = searcher(encoded, seed)
        if self.seq_keep_reference:
            _require_references(batch.examples, "seq_keep_reference", advice="")
            assert batch.target is not None
            outputs = after_reference(batch.target, outputs, policy.vocabulary.pad)
        with self.stopwatch.timing("rewards"):
            texts = policy.texts(outputs, searcher)
            rewards = self._quality(policy, outputs, texts, searcher)
            left = quality = rewards.total.to(outputs.tokens.device)
            if self.keeping is not None and (highest := rewards.total.nan_to_num().max()) > 0:
                left = quality / highest  # so that λ and the prices mean the same for rewards of any scale
            if self.requirements:
                credits = self.prices.credits(batch.examples, outputs, texts)
                left = add_scores([left, -self.prices.penalty(credits)])
                names = (f"requirement/{name}" for name in self.requirements.by_name)
                rewards.parts |= dict(zip(names, credits.unbind(-1), strict=True))
        samples, greedy_rewards = (slice(-1), left[:, -1]) if self.criterion.needs_greedy else (slice(None), None)
        texts = [row[samples] for row in texts]
        rollout = Rollout(outputs.columns(samples), left[:, samples], greedy_rewards, texts, searcher.temperature)
        parts = {name: part[:, samples] for name, part in rewards.parts.items()}
        return rollout, Rewards(quality[:, samples], parts, rewards.notes)

    def sequence_losses(self, encoded: Encoded, rollout: Rollout) -> dict[str, Loss]:
        """The criterion's `rl_loss` and, if they have a weight, each sample's `kl` and `sequence_entropy`."""
        used = rollout.valid
        if not (self.kl_weight or self.entropy_weight):
            used &= self.criterion.uses(rollout)
            used[0, 0] |= ~used.any()  # with nothing to learn, the loss still needs a graph for `backward`
        outputs = Sequences(rollout.samples.tokens, rollout.samples.lengths * used)
        scores = self._precision.corrected(self._score(policy_of(encoded), rollout, outputs), rollout)
        losses = {"rl_loss": self.criterion(scores, rollout)}
        for name, by_token in (("kl", scores.kl), ("sequence_entropy", scores.entropy)):
            if by_token is not None:
                losses[name] = Loss(by_token.sum(), used.sum())
        return losses

    def cross_entropy(self, translator: Translator, batch: Batch) -> Loss:
        """The loss on each example's first reference, with dropout if the translator is in training mode."""
        _require_references(batch.examples)
        return self._smoothed(_score_targets(translator.encode(batch, dropout=translator.training)), 1.0)

    def _likelihood_losses(self, translator: Translator, batch: Batch) -> dict[str, Loss]:
        """With requirements, on the teacher's targets. Where those are the anchor's outputs, on its distribution."""
        if not self.teaches:
            return {"ce_loss": self.cross_entropy(translator, batch)}
        if self.anchor is None or self._has_references or batch.target is not None:
            _require_references(batch.examples)
        writer = translator if self.anchor is None or batch.target is not None else self.anchor.model
        with self.stopwatch.timing("the teacher"):
            lesson = self.teacher.lesson(writer, batch)
        weights, untuned = lesson.weights[:, None], lesson.is_untuned[:, None, None]  # [B, 1, T] and [B, 1, 1]
        if self.anchor is None or not untuned.any():
            encoded = translator.encode(lesson.batch, dropout=translator.training)
            loss = self._smoothed(_score_targets(encoded), weights)
            # Devices add up their terms, so each must have all of them.
            return {"ce_loss": loss, "anchor_loss": Loss(weights.new_zeros(()), loss.count)}
        # Dropout and label smoothing would move the model where it is meant to stay.
        scores = _score_targets(translator.encode(lesson.batch), _encode(self.anchor.model, lesson.batch))
        changed = self._smoothed(scores, weights * ~untuned, is_smoothed=False)
        drift = (weights * untuned * cast(Tensor, scores.kl)).sum()
        return {"ce_loss": changed, "anchor_loss": Loss(self._anchoring.weight * drift, changed.count)}

    def _smoothed(self, scores: TokenScores, weights: Tensor | float, is_smoothed: bool = True) -> Loss:
        targets, means = weights * scores.log_probs, weights * cast(Tensor, scores.mean_log_probs)
        smoothing = self.label_smoothing * is_smoothed
        return label_smoothed_cross_entropy(targets, means, scores.mask, smoothing, self.sentence_avg)

    def _sequence_outcome(
        self, translator: Translator, batch: Batch, seed: int | None, step: int, rollout: Rollout | None
    ) -> Outcome:
        policy = _encode(translator, batch)
        outcome = Outcome({}, {}, rollout) if rollout else self._new_rollout(translator, policy, seed, step)
        rollout = cast(Rollout, outcome.rollout)
        losses = self.sequence_losses(policy.encoded, rollout)
        rollout.updates += 1
        if rollout.updates == self.criterion.updates_per_rollout:  # until then its advantages must not move
            self.criterion.observe(rollout)
        weights = {"kl": self.kl_weight, "sequence_entropy": -self.entropy_weight}
        terms = {name: (weights.get(name, 1.0), loss) for name, loss in losses.items()}
        return replace(outcome, terms=terms, metrics=outcome.metrics | self._precision.metrics)

    def _new_rollout(self, translator: Translator, policy: Policy, seed: int | None, step: int) -> Outcome:
        earned, rewards = self.roll_out(translator, policy.encoded, seed, step)
        rollout = controlled(earned, self.control)
        advantages, sampled = self.criterion.advantages(rollout), self.searcher.strategy.is_random
        metrics = rollout_metrics(earned, advantages, rewards, sampled, self.seq_keep_reference)
        self._watchdog.observe(metrics)
        if self.requirements:
            credits = torch.stack([rewards.parts[f"requirement/{name}"] for name in self.requirements.by_name], dim=-1)
            own = slice(self.seq_keep_reference, None)  # a reference among the candidates says nothing of the rates
            metrics |= self.prices.update(policy.batch.examples, credits[:, own], earned.valid[:, own])
        return Outcome({}, metrics, rollout, rewards)

    def _quality(self, policy: Policy, outputs: Hypotheses, texts: list[list[str]], searcher: Searcher) -> Rewards:
        if self.anchor is None or not self.stays_close:
            return self.reward(policy.batch.examples, texts)
        sampler = searcher if self.criterion.needs_sampling else None
        close = self._anchoring.closeness * self.anchor.log_ratio(policy, outputs, sampler).cpu()
        earned = self.reward(policy.batch.examples, texts) if self.rewards_in_use else Rewards(0 * close, {})
        return Rewards(add_scores([earned.total.cpu(), close]), earned.parts | {"closeness": close}, earned.notes)

    def _searcher_at(self, step: int) -> Searcher:
        return replace(self.searcher, temperature=self._now.temperature(step, self.searcher.temperature))

    def _score(self, policy: Policy, rollout: Rollout, outputs: Sequences) -> TokenScores:
        searcher = replace(self.searcher, temperature=rollout.temperature or self.searcher.temperature)
        sampler = searcher if self.criterion.needs_sampling else None
        is_compared = self.kl_weight or self.criterion.needs_starting_model
        start = _encode(self.anchor.model, policy.batch) if self.anchor is not None and is_compared else None
        scores = policy.score(outputs, sampler, self.entropy_weight > 0, start if self.kl_weight else None)
        if start is not None and self.criterion.needs_starting_model:
            scores.starting_log_probs = start.score(outputs, sampler).log_probs
        return scores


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
