"""What `fit` fills in for a job with `keep` or a `Classifier`: its judges, and how long each phase takes."""

import logging
import math
from itertools import islice

from jsonargparse import Namespace

from seqrl.core.translator import Translator
from seqrl.lightning import TranslationData
from seqrl.lightning.evaluation import Evaluation
from seqrl.objective import Objective
from seqrl.objective.schedule import Schedule
from seqrl.rewards import SARI, Classifier, Reward
from seqrl.rewards.lexical.rewriting import RightChrF, WordJudge

log = logging.getLogger(__name__)

OBJECTIVE = "model.objective.init_args"
EPOCHS, FEWEST_STEPS, MOST_STEPS = 4, 40, 1000  # of cross-entropy on the pairs
REWARDED_STEPS, LAMBDA = 120, 0.8
VALIDATIONS = 8
SHOWN = 5  # outputs


def is_rewriting(options: Namespace) -> bool:
    rewards = options.get(f"{OBJECTIVE}.rewards") or ()
    has_classifier = any(
        reward.class_path.endswith(".Classifier") if isinstance(reward, Namespace) else isinstance(reward, Classifier)
        for reward in rewards
    )
    return options.get(f"{OBJECTIVE}.keep") is not None or has_classifier


def judges(objective: Objective, has_references: bool) -> list[Reward]:
    """Validation metrics that give no gradient, and do not prefer a copy of the source. The first picks the model."""
    if classifiers := objective.own_classifiers:
        judge = WordJudge(classifiers[0])
        return [RightChrF(judge), judge]
    keeps_references = objective.keeping is not None and objective.keeping.keep.needs_references
    return [SARI()] if has_references and not keeps_references else []


def fill_steps(options: Namespace, translator: Translator, data: TranslationData) -> None:
    trainer, schedule = options.trainer, Schedule(**options[f"{OBJECTIVE}.schedule"].clone(with_meta=False))
    first = _steps_for_pairs(translator, data) if schedule.is_auto else int(schedule.first_steps)
    if trainer.max_steps == -1 and trainer.max_epochs is None and trainer.max_time is None:
        trainer.max_steps = first + REWARDED_STEPS
        log.info("Training for %d steps. For another number, set trainer.max_steps.", trainer.max_steps)
    has_steps = trainer.max_steps > 0
    if first and schedule.is_auto and schedule.likelihood_share is None:
        share = first / max(trainer.max_steps if has_steps else 0, first + min(first, REWARDED_STEPS))
        options[f"{OBJECTIVE}.schedule.likelihood_share"] = share
    if has_steps and trainer.val_check_interval is None and (data.files["val"] or data.val_size != 0):
        interval = max(FEWEST_STEPS, math.ceil(trainer.max_steps / VALIDATIONS))
        trainer.val_check_interval = interval


def shown_outputs(evaluation: Evaluation) -> str:
    """A score says little of a rewrite. These are the first ones, and not the best."""
    rows = evaluation.outputs[:SHOWN]
    return "".join(
        [f"The first outputs on {evaluation.split}:\n", *(f"  {e.source!r}\n    {text!r}\n" for e, text in rows)]
    )


def _steps_for_pairs(translator: Translator, data: TranslationData) -> int:
    languages = translator.source_lang, translator.target_lang
    corpora = data.files["parallel"] or data.files["train"]
    rows = (row for corpus in corpora for row in corpus.stream(data.format, languages))
    pairs = sum(bool(row.references) for row in islice(rows, MOST_STEPS * data.batch_size))
    return pairs and min(max(math.ceil(EPOCHS * pairs / data.batch_size), FEWEST_STEPS), MOST_STEPS)
