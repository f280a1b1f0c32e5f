"""What `fit` chooses where the user has left an option out.

The choices go into the options, before anything is built from them. So a run's config.yaml has them all.
"""

import logging
from collections.abc import Collection
from statistics import median
from typing import Any

from jsonargparse import Namespace

from seqrl.api.training import rewriting
from seqrl.api.training.rewriting import OBJECTIVE
from seqrl.core.translator import Translator
from seqrl.lightning import TranslationData
from seqrl.objective import Objective
from seqrl.rewards import Reward

log = logging.getLogger(__name__)

TRAINER = {
    "trainer.devices": 1,
    "trainer.gradient_clip_val": 1.0,
    "trainer.log_every_n_steps": 1,
    "trainer.num_sanity_val_steps": 0,  # `fit` validates the starting model in full
    "trainer.enable_model_summary": False,
}
EPOCHS = 3
DEFAULT_OBJECTIVE = {"class_path": "seqrl.objective.Objective"}
LAMBDA, SAMPLES, TEMPERATURE = (f"{OBJECTIVE}.{name}" for name in ("lambda_ratio", "rl_k", "search.temperature"))
WIDTH, MONITOR = f"{OBJECTIVE}.search.beam_size", "best.monitor"
WARM_UP, RAMP = (f"{OBJECTIVE}.schedule.{name}" for name in ("likelihood_steps", "ramp_steps"))
OPTIMIZER, RATE, ADAMW = "model.optimizer", "model.optimizer.init_args.lr", "torch.optim.AdamW"
# A learning rate over the size of the weights. Sources alone have less to teach, and the higher rate harms the grammar.
# The teacher's targets need still less, and a higher rate changes more of the sentences that should stay.
RELATIVE_RATE, RELATIVE_RATE_ON_SOURCES, RELATIVE_RATE_ON_TARGETS = 2e-3, 1e-3, 6e-4
FILLED_SAMPLES, FILLED_TEMPERATURE, LAMBDA_WITH_TARGETS = 4, 0.8, 0.3
OPEN = (LAMBDA, WIDTH, TEMPERATURE, WARM_UP, MONITOR, RATE)  # their classes have defaults, which `fit` may improve on


def fill_training(options: Namespace, left_out: Collection[str], translator: Translator, data: TranslationData) -> None:
    """The options of the objective and the trainer."""
    has_requirements, rewrites = _has_requirements(options), rewriting.is_rewriting(options)
    if has_requirements:
        _fill_sampling(options, left_out)
    if has_requirements or rewrites:
        # A scheduler of the user's own, and a loss without samples, leave no room for two phases.
        if WARM_UP in left_out and options[LAMBDA] != 0 and options.model.scheduler is None:
            options[WARM_UP] = "auto"
        if LAMBDA in left_out and not _has_pairs(translator, data):
            options[LAMBDA] = 1.0
        elif LAMBDA in left_out:
            options[LAMBDA] = LAMBDA_WITH_TARGETS if has_requirements else rewriting.LAMBDA
    if rewrites:
        rewriting.fill_steps(options, translator, data)


def fill_for_objective(
    options: Namespace, left_out: Collection[str], translator: Translator, data: TranslationData, objective: Objective
) -> None:
    """The learning rate, and λ if the guards turn out to give advice, with which a teacher needs no references."""
    if not (objective.requirements or rewriting.is_rewriting(options) or objective.schedule.is_auto):
        return
    has_pairs = _has_pairs(translator, data)
    relative_rate = RELATIVE_RATE if has_pairs else RELATIVE_RATE_ON_SOURCES
    has_advice = objective.teaches and any(requirement.advises for requirement in objective.requirements)
    if has_advice and not has_pairs:
        relative_rate = relative_rate if objective.job.has_own_rewards else RELATIVE_RATE_ON_TARGETS
        if LAMBDA in left_out and translator.vocabulary.only_text:
            options[LAMBDA] = objective.lambda_ratio = LAMBDA_WITH_TARGETS
    if RATE in left_out and options[OPTIMIZER].class_path == ADAMW:
        _fill_rate(options, translator, relative_rate)


def fill_judging(
    options: Namespace, left_out: Collection[str], translator: Translator, data: TranslationData, objective: Objective
) -> list[Reward]:
    """The metric that picks the best model. Gives the rewards that validation has to watch, beside the user's."""
    rewrites = rewriting.is_rewriting(options)
    is_open = MONITOR in left_out and (rewrites or _has_requirements(options))
    if not (rewrites or is_open):
        return []
    has_references = data.has_references("val" if data.files["val"] else "train", translator)
    judges = rewriting.judges(objective, has_references) if rewrites else []
    if is_open and (data.files["val"] or data.val_size != 0):
        # Without advice, the damage covers only the lines that passed before, and there may be none.
        without_references = "damage" if any(rule.advises for rule in objective.requirements) else "closeness"
        name = judges[0].name if judges else "chrf" if has_references else without_references
        options[MONITOR] = f"val/{name}"
    return judges


def fill_limits(trainer: dict[str, Any], follows_time: bool) -> None:
    """These follow other options, and stay out of config.yaml so that they still do when it is reused."""
    if trainer["max_epochs"] is None and trainer["max_steps"] == -1:
        trainer["max_epochs"] = -1 if trainer["max_time"] and follows_time else EPOCHS
    if isinstance(trainer["val_check_interval"], int) and trainer["check_val_every_n_epoch"] == 1:
        trainer["check_val_every_n_epoch"] = None  # count the batches across epochs


def has_no_plan(options: Namespace, left_out: Collection[str]) -> bool:
    """Whether nobody, neither the user nor `fit`, has said how to mix the two losses."""
    values = tuple(options.get(name) for name in (WARM_UP, RAMP, f"{OBJECTIVE}.control"))
    return LAMBDA in left_out and WARM_UP in left_out and values == (0, 0, None)


def _has_requirements(options: Namespace) -> bool:
    return bool(options.get(f"{OBJECTIVE}.requirements"))


def _has_pairs(translator: Translator, data: TranslationData) -> bool:
    return data.has_references("train", translator) or bool(data.files["parallel"])


def _fill_sampling(options: Namespace, left_out: Collection[str]) -> None:
    """Other searches than sampling keep their defaults."""
    if not options.get(f"{OBJECTIVE}.search.sampling") or options[LAMBDA] == 0:
        return
    if WIDTH in left_out and options[SAMPLES] is None:
        options[SAMPLES] = FILLED_SAMPLES
    if TEMPERATURE in left_out:
        options[TEMPERATURE] = FILLED_TEMPERATURE


def _fill_rate(options: Namespace, translator: Translator, relative_rate: float) -> None:
    """Adam moves a weight by about the learning rate, whatever its size, and T5's weights are ten times BERT's."""
    matrices = (weight for name, weight in translator.named_parameters() if weight.dim() == 2 and "lora_" not in name)
    sizes = [float(weight.detach().norm()) / weight.numel() ** 0.5 for weight in matrices]
    rate = float(f"{relative_rate * median(sizes or [0]):.0e}")
    if rate > options[RATE]:
        options[RATE] = rate
        log.info("model.optimizer.lr is %g, by the size of this model's weights.", rate)
