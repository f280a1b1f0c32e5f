"""Warns of options that cannot take effect with the others."""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence

from jsonargparse import Namespace

from seqrl.api.training.request import Request
from seqrl.objective import Objective

log = logging.getLogger(__name__)

FOR_FIT = (
    *("report", "keep_rollouts", "best", "last", "alarm"),
    *(f"model.{name}" for name in ("optimizer", "scheduler", "warmup", "rank_weight")),
    *(f"trainer.{bound}_{unit}" for bound in ("min", "max") for unit in ("steps", "epochs")),
    *(f"trainer.{name}" for name in ("max_time", "val_check_interval", "check_val_every_n_epoch")),
    *(f"trainer.{name}" for name in ("accumulate_grad_batches", "gradient_clip_val", "gradient_clip_algorithm")),
    *(f"trainer.{name}" for name in ("limit_train_batches", "num_sanity_val_steps", "enable_checkpointing")),
)
FOR_SAMPLES = (
    *(f"model.objective.{name}" for name in ("rewards", "criterion", "rl_k", "max_decoding_len", "search")),
    *(f"model.objective.{name}" for name in ("seq_keep_reference", "kl_weight", "kl_model", "entropy_weight")),
    *(f"model.objective.{name}" for name in ("schedule", "rollout_dtype", "importance_cap")),
)
FOR_LIKELIHOOD = ("model.translator.dropout", "model.objective.label_smoothing", "model.objective.sentence_avg")
FOR_TRAINING = (
    *FOR_SAMPLES,
    *(f"data.{name}" for name in ("batch_size", "max_tokens")),
    *(f"model.translator.{name}" for name in ("dropout", "freeze", "gradient_checkpointing")),
)
FOR_VALIDATION = ("data.train", "data.parallel", "data.val", "data.val_size")  # it may be held out of the first
FOR_PREDICT = ("data.predict", "keep_incomplete", "overwrite")
IDLE_FOR_TRANSLATORS = {
    "fit": ("data.predict", "keep_incomplete"),
    "validate": (*FOR_TRAINING, "data.test", *FOR_PREDICT),
    "test": (*FOR_TRAINING, *FOR_VALIDATION, *FOR_PREDICT),
    "predict": (*FOR_TRAINING, *FOR_VALIDATION, "model.objective", "decoding.metrics", "decoding.num_examples"),
}
LIMITS = {"validate": "val", "test": "test", "predict": "predict"}  # the batches that each command reads


def warn_of_flags(request: Request, idle_in_task: Sequence[str]) -> None:
    """One config serves all commands, so only a flag can be meant for the wrong one."""
    command, flags = request.command, [name for name, _ in request.flags]
    scored = ["val", "test"] if command == "fit" else [LIMITS[command]]
    idle = [*idle_in_task, *(f"trainer.limit_{split}_batches" for split in LIMITS.values() if split not in scored)]
    _warn(_among(flags, idle if command == "fit" else [*FOR_FIT, *idle]), f"in {command}")


def of_run(
    options: Namespace, is_resumed: bool, scored: Collection[str], given: Collection[str]
) -> dict[str, list[str]]:
    """For `warn_of_settings`. Of the splits that are `given`, some are `scored`."""
    idle = {"when a run is resumed": ["overwrite"]} if is_resumed else {}
    if "val" not in scored:
        timing = ["trainer.val_check_interval", "trainer.check_val_every_n_epoch", "trainer.num_sanity_val_steps"]
        limit = ["trainer.limit_val_batches"] if options.trainer.limit_val_batches else []
        idle["without validation"] = ["best.monitor", "best.mode", "alarm.chrf", *timing, *limit]
    if "test" not in given and options.trainer.limit_test_batches:
        idle["without data.test"] = ["trainer.limit_test_batches"]
    return idle


def of_translator(options: Namespace, objective: Objective, scored: Collection[str]) -> dict[str, list[str]]:
    idle = {}
    alarm = [f"alarm.{name}" for name in options.alarm.as_dict() if name != "enabled"]
    if not options.alarm.enabled:
        idle["with alarm.enabled false"] = alarm
    # A control is meant to share its config with the real run.
    if objective.lambda_ratio == 0 and objective.control is None:
        idle["with lambda_ratio 0, which draws no samples"] = [*FOR_SAMPLES, *alarm, "keep_rollouts"]
    if objective.lambda_ratio == 1 and not (objective.schedule.likelihood_steps or objective.schedule.ramp_steps):
        idle["with lambda_ratio 1, which has no cross-entropy"] = list(FOR_LIKELIHOOD)
    if not scored:
        idle["without validation or a test"] = ["decoding.metrics", "decoding.num_examples"]
    return idle


def warn_of_settings(request: Request, idle: Mapping[str, Sequence[str]]) -> None:
    """`idle` has options or their groups, by the reason why they do nothing in this run."""
    options, defaults = request.options, request.parser.get_defaults()
    trainer, reasons = options.trainer, dict(idle)
    if options.model.scheduler is not None:
        reasons["beside model.scheduler, which replaces the warm-up"] = ["model.warmup"]
    if trainer.enable_checkpointing is False:
        reasons["with trainer.enable_checkpointing false"] = ["last"]
    if not trainer.gradient_clip_val:
        reasons["without trainer.gradient_clip_val"] = ["trainer.gradient_clip_algorithm"]
    if isinstance(trainer.logger, bool):
        reasons["unless it names a logger: metrics.csv is always written"] = ["trainer.logger"]
    reasons["on seqrl's batches, which it shares out itself"] = ["trainer.use_distributed_sampler"]
    changed = [
        name.replace(".init_args", "") for name, default in defaults.items() if options.get(name, default) != default
    ]
    for reason, names in reasons.items():
        _warn(_among(changed, names), reason)


def _among(options: Iterable[str], groups: Sequence[str]) -> list[str]:
    return [name for name in dict.fromkeys(options) if any(f"{name}.".startswith(f"{group}.") for group in groups)]


def _warn(names: Sequence[str], reason: str) -> None:
    if names:
        log.warning("%s %s no effect %s.", ", ".join(names), "have" if names[1:] else "has", reason)
