"""What `fit` fills in for a job with `keep` or a `Classifier`: its judges, and how long each phase takes."""

import logging
import math
from itertools import chain, islice
from statistics import fmean

from jsonargparse import Namespace

from seqrl.core.translator import Translator
from seqrl.lightning import TranslationData
from seqrl.lightning.evaluation import Evaluation
from seqrl.objective import Objective
from seqrl.objective.schedule import Schedule
from seqrl.records import BLOCK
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
    first = _steps_for_pairs(translator, data, trainer) if schedule.is_auto else int(schedule.first_steps)
    if trainer.max_steps == -1 and trainer.max_epochs is None and trainer.max_time is None:
        trainer.max_steps = first + REWARDED_STEPS
        log.info("Training for %d steps. For another number, set trainer.max_steps.", trainer.max_steps)
    has_steps = trainer.max_steps > 0
    if first and schedule.is_auto and schedule.likelihood_share is None:
        share = first / max(trainer.max_steps if has_steps else 0, first + min(first, REWARDED_STEPS))
        options[f"{OBJECTIVE}.schedule.likelihood_share"] = share
    if has_steps and trainer.val_check_interval is None and (data.files["val"] or data.val_size != 0):
        interval = max(FEWEST_STEPS, math.ceil(trainer.max_steps / VALIDATIONS))
        trainer.val_check_interval = interval * trainer.accumulate_grad_batches  # it counts batches


def shown_outputs(evaluation: Evaluation) -> str:
    """A score says little of a rewrite. These are the first ones, and not the best."""
    rows = evaluation.outputs[:SHOWN]
    return "".join(
        [f"The first outputs on {evaluation.split}:\n", *(f"  {e.source!r}\n    {text!r}\n" for e, text in rows)]
    )


def _steps_for_pairs(translator: Translator, data: TranslationData, trainer: Namespace) -> int:
    languages = translator.source_lang, translator.target_lang
    corpora = data.files["parallel"] or data.files["train"]
    rows = (row for corpus in corpora for row in corpus.stream(data.format, languages, translator.hears))
    first_rows, batch_size = list(islice(rows, BLOCK)), float(data.batch_size)
    if data.max_tokens and first_rows:
        length = fmean(translator.lengths(list(translator.read(first_rows))))
        batch_size = min(batch_size, max(1, data.max_tokens / length))
    per_step = batch_size * max(1, trainer.accumulate_grad_batches * _devices(trainer))  # the trainer refuses 0
    pairs = sum(bool(row.references) for row in islice(chain(first_rows, rows), int(MOST_STEPS * per_step)))
    return pairs and min(max(math.ceil(EPOCHS * pairs / per_step), FEWEST_STEPS), MOST_STEPS)


def _devices(trainer: Namespace) -> int:
    """The trainer is not built yet. Where it is to find their number itself, one on each node."""
    devices = len(trainer.devices) if isinstance(trainer.devices, list) else trainer.devices
    return int(trainer.num_nodes) * (int(devices) if str(devices).isdigit() else 1)
