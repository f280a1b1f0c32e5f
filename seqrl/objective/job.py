"""What is known about a job and its data, and what follows from that: which rewards count, and what the anchor is."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from seqrl.core.translator import Translator
from seqrl.objective.anchor import Anchor
from seqrl.objective.schedule import Schedule
from seqrl.records import Example
from seqrl.requirements.requirement import Requirements
from seqrl.rewards import CopiedSource, Guarded, Reward
from seqrl.rewards.composite import Keeping
from seqrl.rewards.guards.cheating import is_rewriting

log = logging.getLogger(__name__)


@dataclass(eq=False)
class JobFacts:
    """An objective's settings say part of it, and its training examples the rest."""

    reward: Reward
    requirements: Requirements
    schedule: Schedule
    kl_model: str | None
    has_own_rewards: bool  # or `reward` is the default
    draws_samples: bool
    compares_samples: bool  # with the anchor, as `kl_weight` and Preference do

    def __post_init__(self) -> None:
        self.has_references: bool | None = None  # in the training examples, once some have been seen
        self.has_parallel = False  # whether cross-entropy has a corpus of its own
        self.rewrites = False  # whether outputs stay in their source's language
        self.planned = self.schedule  # with the steps of an automatic one, as far as they are known
        self.anchor: Anchor | None = None  # once `start_from` has been given the model, if a term needs one

    def learn_from(self, examples: Sequence[Example], pairs: Sequence[Example]) -> None:
        """`pairs` show whether the job is to rewrite. Guards are told, since they see neither those nor `keep`."""
        self.has_references = any(example.references for example in examples)
        rewrites = is_rewriting(pairs)
        if isinstance(self.reward, Keeping):
            if rewrites is None and not self.reward.keep.needs_references:
                rewrites = True
            self.reward.rewrites = bool(rewrites)
        self.rewrites = bool(rewrites)
        guards = [guard for part in self.reward.parts() if isinstance(part, Guarded) for guard in part.guards]
        for guard in (*guards, *(requirement.guard for requirement in self.requirements)):
            if isinstance(guard, CopiedSource) and guard.rewriting is None:
                guard.rewriting = rewrites

    def plan_likelihood_steps(self, steps: int) -> None:
        """With an automatic schedule, the loop says before each step how many it expects, or has made."""
        self.planned = replace(self.schedule, likelihood_steps=steps, likelihood_share=None, lr_ratio=None)

    @property
    def rewards_in_use(self) -> list[Reward]:
        """BLEU is no default for requirements on sources alone."""
        return [self.reward] if self.has_own_rewards or self.has_references or not self.requirements else []

    @property
    def learns_references(self) -> bool:
        return bool(self.has_references or self.has_parallel)

    @property
    def has_lessons(self) -> bool:
        """Whether cross-entropy has much to teach: references, or what a search finds with a guard's advice."""
        is_open = self.has_references is None  # without `Objective.check`, until the first batch
        return is_open or self.learns_references or any(rule.advises for rule in self.requirements)

    # The anchor is `kl_model` or else the starting model, which gives way to the fine-tuned one after a first phase.

    @property
    def anchor_can_move(self) -> bool:
        has_first_phase = self.schedule.is_auto or bool(self.requirements and self.schedule.likelihood_steps)
        return has_first_phase and self.kl_model is None

    @property
    def anchor_moves(self) -> bool:
        return self.anchor_can_move and self.learns_references

    @property
    def stays_close(self) -> bool:
        """Whether closeness to the anchor is rewarded. Not if that would undo what references have yet to teach it."""
        is_harmless = not self.has_references or self.kl_model is not None or self.anchor_can_move
        return bool(self.requirements) and is_harmless

    def start_from(self, translator: Translator) -> None:
        if self.anchor is None and self.draws_samples and (self.compares_samples or self.stays_close):
            self.anchor = Anchor(translator, self.kl_model, self.anchor_can_move)
            if self.schedule.likelihood_steps and self.kl_model is None and not self.anchor_can_move:
                log.warning(
                    "kl_weight and Preference pull towards the model from before schedule.likelihood_steps. "
                    "To keep what those steps teach, make them a run of their own, and start from its model."
                )

    def place_anchor(self, translator: Translator, step: int) -> None:
        """Before each step."""
        self.start_from(translator)
        if self.anchor is not None:
            self.anchor.beside(translator)
            if self.anchor_moves and step == self.planned.first_steps:
                self.anchor.move_to(translator)

    def closeness(self, translator: Translator, examples: Sequence[Example], texts: Sequence[str]) -> float:
        """The texts' mean log-probability under the anchor."""
        self.anchor = self.anchor or Anchor(translator, self.kl_model)
        return self.anchor.mean_log_likelihood(translator, examples, texts)
