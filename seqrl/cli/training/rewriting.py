"""What `fit` fills in for a job with `keep` or with labels: its judges, and how long each phase takes."""

import logging
import math
from dataclasses import replace
from itertools import islice

from jsonargparse import Namespace

from seqrl.cli.training.filling import OBJECTIVE
from seqrl.lightning import TranslationData, TranslatorModule
from seqrl.objective import Objective
from seqrl.rewards import SARI, Reward
from seqrl.rewards.lexical.rewriting import RightChrF, WordJudge

log = logging.getLogger(__name__)

EPOCHS, FEWEST_STEPS, MOST_STEPS = 4, 40, 1000  # of cross-entropy on the pairs
REWARDED_STEPS = 200
VALIDATIONS = 8


def is_rewriting(options: Namespace) -> bool:
    rewards = options.get(f"{OBJECTIVE}.rewards") or ()
    return options.get(f"{OBJECTIVE}.keep") is not None or any(reward.get("init_args.labels") for reward in rewards)


def judges(objective: Objective, has_references: bool) -> list[Reward]:
    """Validation metrics that give no gradient, and do not prefer a copy of the source. The first picks the model."""
    for classifier in objective.own_classifiers:
        if len({text.label for text in classifier.texts}) > 1:
            judge = WordJudge(classifier)
            return [RightChrF(judge), judge]
    return [SARI()] if has_references and objective.keeping and not objective.keeping.keep.needs_references else []


def fill_steps(options: Namespace, trainer: Namespace, module: TranslatorModule, data: TranslationData) -> None:
    """Unless the run has a limit. `trainer` holds the options from which the trainer is about to be made."""
    if trainer.max_steps != -1 or trainer.max_epochs is not None or trainer.max_time is not None:
        return
    objective, translator = module.objective, module.translator
    languages = translator.source_lang, translator.target_lang
    rows = (
        row for corpus in data.files["parallel"] or data.files["train"] for row in corpus.stream(data.format, languages)
    )
    pairs = sum(bool(row.references) for row in islice(rows, MOST_STEPS * data.batch_size))
    first = pairs and min(max(math.ceil(EPOCHS * pairs / data.batch_size), FEWEST_STEPS), MOST_STEPS)
    if not objective.schedule.is_auto:
        first = int(objective.schedule.first_steps)
    elif first and objective.schedule.likelihood_share is None:
        share = options[f"{OBJECTIVE}.schedule.likelihood_share"] = first / (first + REWARDED_STEPS)
        objective.schedule = replace(objective.schedule, likelihood_share=share)
    trainer.max_steps = options.trainer.max_steps = first + REWARDED_STEPS
    if trainer.val_check_interval is None and (data.files["val"] or data.val_size != 0):
        trainer.val_check_interval = options.trainer.val_check_interval = math.ceil(trainer.max_steps / VALIDATIONS)
    log.info("Training for %d steps. For another number, set trainer.max_steps.", trainer.max_steps)
