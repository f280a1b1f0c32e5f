"""`fit`, `validate`, `test` and `predict` for a translator."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, product
from pathlib import Path
from typing import Any, cast

from pytorch_lightning import Callback, Trainer
from pytorch_lightning.cli import LightningArgumentParser

from seqrl.cli.commands.judged import has_units
from seqrl.cli.output import check_output, flaws_of, has_content, write
from seqrl.cli.training import characters, filling, gains, rewriting
from seqrl.cli.training.command import TrainingCLI
from seqrl.cli.training.idle_options import FOR_SAMPLES, IDLE_FOR_TRANSLATORS
from seqrl.cli.training.inputs import check_not_inputs, files_of
from seqrl.cli.training.score_table import score_table
from seqrl.cli.training.verdicts import describe, verdicts
from seqrl.data.readers.option_values import keep_paths_as_text
from seqrl.data.training.training_set import TrainingSet
from seqrl.errors import InputError, require
from seqrl.lightning import (
    DecodingCallback,
    OwnEvaluator,
    RewardAlarm,
    TranslationData,
    TranslatorModule,
)
from seqrl.lightning.callbacks.memory_forecast import MemoryForecast
from seqrl.lightning.callbacks.run_record import KeepBestOutputs, KeepRollouts
from seqrl.lightning.distributed import gather
from seqrl.lightning.evaluation import Evaluation
from seqrl.requirements.files import fingerprint
from seqrl.requirements.findings import misses, outlook
from seqrl.runs import results
from seqrl.runs.checkpoint import BEST_CHECKPOINT, FINE_TUNED_CHECKPOINT
from seqrl.runs.ledger import add_to_ledger, file_entry
from seqrl.runs.ownership import check_free, is_own, is_run

log = logging.getLogger(__name__)


class TranslatorCLI(TrainingCLI):
    """Train a translator on its own samples.

    The model's options are in --model.translator.help AutoTranslator, and those of the loss in --model.objective.help.
    """

    task, module_class, data_class = "translator", TranslatorModule, TranslationData
    model: TranslatorModule
    datamodule: TranslationData
    model_option = "model.translator.name"
    memory_advice = (
        "lower data.batch_size, data.max_tokens or model.objective.rl_k, and raise trainer.accumulate_grad_batches to "
        "match; or set model.translator.gradient_checkpointing or lora.rank, or trainer.strategy fsdp2"
    )
    idle_flags = IDLE_FOR_TRANSLATORS

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        super().add_arguments_to_parser(parser)
        parser.add_class_arguments(
            DecodingCallback, "decoding", skip={"examples", "translator", "every_n_steps", "requirements"}
        )
        keep_paths_as_text(parser, "data.")  # or a corpus would be taken for a YAML file that describes corpora
        parser.add_class_arguments(RewardAlarm, "alarm")
        parser.link_arguments("decoding.search", "model.search", apply_on="instantiate")
        parser.link_arguments("data.eval_batch_size", "decoding.batch_size")
        parser.add_argument("--wait_k", type=int | None, help="Short for --model.translator.wait_k.")
        parser.add_argument("--output", type=str | None, help="Where predict writes; by default in the run's folder.")
        incomplete = "Let predict write a translation that is cut or has a gap, in place of a blank line."
        parser.add_argument("--keep_incomplete", type=bool, default=False, help=incomplete)
        parser.add_argument("--keep_rollouts", type=bool, default=False, help="Let fit write every sample to a file.")
        keep_as = "A name under which validate or test keeps its outputs in the run's folder, for compare --split."
        parser.add_argument("--keep_as", type=str | None, help=keep_as)
        parser.set_defaults(
            {
                "model.translator": {"class_path": "seqrl.models.AutoTranslator"},
                "model.objective": dict(filling.DEFAULT_OBJECTIVE),
            }
        )

    @property
    def decoding(self) -> DecodingCallback:
        callback: DecodingCallback = self.built.decoding
        return callback

    def predict(self, **_: Any) -> None:
        default = self.root / results.PREDICTIONS_FILE
        path = Path(self.options.output or default)
        check_output(path, [*files_of(self.inputs), *map(str, [*self.configs, self.checkpoint])])
        require(not has_units(str(path)), f"output: predict writes plain lines. To fill in {path}, use seqrl translate")
        if self.options.output:
            is_free = self.options.overwrite or not has_content(path)
            require(is_free, f"output: {path} exists already. Name another file, or give --overwrite true")
        else:
            require(
                self.resuming or not is_run(self.root),
                f"these are not the weights of the run in {self.root}, so name another file with --output",
            )
            check_free(self.root, [default.name], "name a file with --output")
        keeps_all = self.options.keep_incomplete
        self.model._as_prediction = lambda output: None if flaws_of(output) and not keeps_all else output.text
        batches = self.trainer.predict(
            self.model, datamodule=self.datamodule, ckpt_path=self.checkpoint, weights_only=True
        )
        turns = zip(*gather(self.trainer, batches or []), strict=True)  # only one process has each batch's lines
        texts = [text for turn in turns for text in chain.from_iterable(turn)]
        if self.trainer.is_global_zero:
            write([[" ".join((text or "").splitlines()) for text in texts]], path)
            if path.absolute() == default.absolute() and path.is_file():
                add_to_ledger(self.root, [file_entry(default.name, path)])
            print(f"{len(texts) - texts.count(None)} translations are in {path}")
            if None in texts:
                raise InputError(
                    f"{texts.count(None):,} line(s) are left blank, because their translation is cut or has a gap. "
                    f"The first is line {texts.index(None) + 1}. To write them too, give --keep_incomplete true"
                )

    def before_instantiate_classes(self) -> None:
        super().before_instantiate_classes()
        require(
            self.subcommand == "predict" or not self.given("--output"),
            "output is for predict. A run's folder is trainer.default_root_dir",
        )
        if self.options.wait_k is not None:
            translator = self.options.model.translator.init_args
            require("wait_k" in translator, "wait_k: give it to each of the translators in model.translator")
            translator.wait_k, self.options.wait_k = self.options.wait_k, None
        if (name := self.options.keep_as) is not None:
            require(self.subcommand in ("validate", "test"), "keep_as is for validate and test")
            require(bool(re.fullmatch(r"[\w.-]+", name)), f"keep_as takes letters, digits, . _ and -, not {name!r}")
            require(self.resuming, "keep_as needs the run's own model: give its config, and no other model")
        characters.keep_characters(self.options, self.stored)
        self._left_out: set[str] = set()
        if self.subcommand == "fit" and self.options.get(f"{filling.OBJECTIVE}.requirements"):
            self._left_out = filling.left_out(self.own_parser, self._words[1:])
            filling.fill_sampling(self.options, self._left_out)
            filling.fill_schedule(self.options, self._left_out)
        elif self.subcommand == "fit" and rewriting.is_rewriting(self.options):
            self._left_out = filling.left_out(self.own_parser, self._words[1:])
            filling.fill_schedule(self.options, self._left_out)
        elif self.subcommand == "fit" and self.options.get(filling.WARM_UP) == "auto":
            self._left_out = filling.left_out(self.own_parser, self._words[1:]) & {filling.RATE}

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        """What follows the model or the corpora can be filled in only once there is a translator."""
        filling.expect_catalogues(self.options, self.model.translator)
        if self.subcommand == "fit":
            characters.fill_characters(self.options, self.model, self.datamodule)
        objective, data, translator = self.model.objective, self.datamodule, self.model.translator
        has_references = partial(data._has_references, translator=translator)
        has_likelihood = bool(self._left_out) and (has_references("train") or bool(data.files["parallel"]))
        if filling.LAMBDA in self._left_out:
            mixed = filling.LAMBDA_WITH_REFERENCES if objective.requirements else self.options[filling.LAMBDA]
            self.options[filling.LAMBDA] = mixed if has_likelihood else 1.0
            if objective.control != "likelihood":
                objective.lambda_ratio = self.options[filling.LAMBDA]
        is_scored = partial(has_references, "val" if data.files["val"] else "train")
        judges = rewriting.judges(objective, is_scored()) if rewriting.is_rewriting(self.options) else []
        self.decoding.metrics += [judge for judge in judges if judge.name not in self.decoding.metric_names]
        if filling.MONITOR in self._left_out and (data.files["val"] or data.val_size != 0):
            name = judges[0].name if judges else "chrf" if is_scored() else "closeness"
            self.options[filling.MONITOR] = self.built.best.monitor = f"val/{name}"
        if self.subcommand == "fit" and rewriting.is_rewriting(self.options):
            rewriting.fill_steps(self.options, self.built.trainer, self.model, data)
        if filling.RATE in self._left_out and (rate := filling.fill_rate(self.options, translator, has_likelihood)):
            self.model._optimization.learning_rate = rate
            log.info("model.optimizer.lr is %g, by the size of this model's weights.", rate)
        return super().instantiate_trainer(**kwargs)

    def _score(self, split: str) -> None:
        if (name := self.options.keep_as) is not None:
            files = results.output_files(name, self.datamodule.examples.get(split, []))
            check_not_inputs([self.root / file for file in files], self.inputs)
            check_free(self.root, files, "choose another keep_as")
        super()._score(split)
        if name is not None and self.trainer.is_global_zero:
            results.write_outputs(self.root, name, self._latest(split).outputs)

    def _task_files(self) -> list[str]:
        splits = list(filter(self._is_scored, ("val", "test")))
        files = [results.EXAMPLES_FILE] if splits and self.decoding.num_examples else []
        for split, file in product(splits, (results.BEFORE_FILE, results.OUTPUTS_FILE)):
            files += results.output_files(split, self.datamodule.examples[split], file)
        files += [FINE_TUNED_CHECKPOINT] * (self.model.phases is not None)
        return files + [results.ROLLOUTS_FILE] * self.options.keep_rollouts

    def _idle_options(self) -> dict[str, list[str]]:
        idle = super()._idle_options()
        alarm = [f"alarm.{name}" for name in self.options.alarm.as_dict() if name != "enabled"]
        if not self.options.alarm.enabled:
            idle["with alarm.enabled false"] = alarm
        # A control is meant to share its config with the real run.
        if self.model.objective.lambda_ratio == 0 and self.model.objective.control is None:
            idle["with lambda_ratio 0, which draws no samples"] = [*FOR_SAMPLES, *alarm, "keep_rollouts"]
        objective = self.model.objective
        if objective.lambda_ratio == 1 and not (objective.schedule.likelihood_steps or objective.schedule.ramp_steps):
            only_likelihood = [
                "model.translator.dropout",
                "model.objective.label_smoothing",
                "model.objective.sentence_avg",
            ]
            idle["with lambda_ratio 1, which has no cross-entropy"] = only_likelihood
        if not any(map(self._is_scored, ("val", "test"))):
            idle["without validation or a test"] = ["decoding.metrics", "decoding.num_examples"]
        return idle

    def _keepers(self) -> list[Callback]:
        rollouts = [KeepRollouts(self.folder)] if self.options.keep_rollouts else []
        return [KeepBestOutputs(self.folder, self.decoding, self.best), *rollouts, *super()._keepers()]

    def _selection(self) -> list[Any]:
        return [files] if (files := fingerprint(self.model.objective.requirements)) else []

    def _announce(self) -> None:
        objective = self.model.objective
        is_plain = objective.learns_references and not objective.requirements and filling.may_have_no_plan(self.options)
        if is_plain and {filling.LAMBDA, filling.WARM_UP} <= filling.left_out(self.own_parser, self._words[1:]):
            log.info("Fine-tuning first often does better: add --model.objective.schedule.likelihood_steps auto.")
        if requirements := objective.requirements:
            today = {one["name"]: one for one in self.folder.before["val"].findings} if self._is_scored("val") else {}
            train = cast(TrainingSet, self.datamodule.examples["train"]).sample()
            self._print(f"\n{outlook(requirements, train, today)}\n")
            if not any(finding["applicable"] for scored in self.folder.before.values() for finding in scored.findings):
                log.warning("No rate can be checked. Give a data.val with sentences to which the requirements apply.")

    def _follows_time(self) -> bool:
        return self.model.phases is not None

    def _scores(self, root: Path, splits: list[str]) -> tuple[str, dict[str, Evaluation]]:
        switched_at = self.model.phases and self.model.phases.switched_at
        if not (splits and switched_at and self.trainer.strategy.broadcast(is_own(root, FINE_TUNED_CHECKPOINT))):
            return super()._scores(root, splits)
        # If fine-tuning has given the best model, the rewards are judged by their last one.
        is_best = self.best.step > switched_at
        rewarded = self._of_best(root, splits) if is_best else self._evaluate(splits)
        tuned = self._evaluate(splits, root / FINE_TUNED_CHECKPOINT)
        is_tuned = self.model.phases is not None and self.best.step == self.model.phases.best_step
        after = rewarded if is_best else tuned if is_tuned else self._evaluate(splits, root / BEST_CHECKPOINT)
        if not self.trainer.is_global_zero:
            return "", after
        columns = dict(zip(gains.COLUMNS, (self.folder.before, tuned, rewarded), strict=True))
        judges = self.decoding.metrics, self.model.objective.requirements
        p = {split: gains.p_values(tuned[split], rewarded[split], *judges) for split in splits}
        monitor, sign = self.best.monitor.removeprefix("val/"), self.best._sign
        found = [gains.summary([one[s] for one in columns.values()], p[s], monitor, sign, is_best) for s in splits]
        replace(results.RunRecord.read(root), gains=found).write(root)
        return "\n".join([score_table(columns, p), "", *(one["sentence"] for one in found)]), after

    def _check_model(self) -> None:
        step = self.built.alarm.stopped_at
        require(
            step is None or self.best.step < step,
            f"the run has no model from before the alarm of step {step}, so do not use this one. Guard the reward, "
            "and validate earlier with trainer.val_check_interval",
        )

    def _conclude(self, root: Path, after: Mapping[str, Evaluation]) -> list[str]:
        if rewriting.is_rewriting(self.options):
            print(rewriting.shown_outputs(after.get("test") or after["val"]))
        if found := verdicts(self.model.objective.lagrangian, self.folder.before, after):
            print("".join(f"{describe(verdict)}\n\n" for verdict in found), end="")
            replace(results.RunRecord.read(root), requirements=found).write(root)
        return [f"{miss} on {verdict['split']}" for verdict in found for miss in misses(verdict["findings"])]

    def _check_inputs(self) -> None:
        for requirement in self.model.objective.requirements:  # a file of rules may name further files
            for option in requirement.guard._paths():
                self.inputs.setdefault(str(requirement.guard._arguments()[option]), "model.objective.requirements")
        super()._check_inputs()
        objective = self.model.objective
        require(
            not (self.best.monitor == "val/closeness" and objective.start_moves and self._is_scored("val")),
            "val/closeness cannot choose among models that learn from references. Give a data.val with references",
        )
        for split in ("val", "test"):
            if examples := self.datamodule.examples.get(split):
                self.decoding.check(examples)
                objective.requirements.check_input(examples)
                require(
                    bool(self.decoding.metrics or objective.stays_close) or any(e.references for e in examples),
                    f"data.{split} has no references: give some, or a reward in decoding.metrics that needs none",
                )

    def _task_callbacks(self) -> list[Callback]:
        evaluators = map(OwnEvaluator, self.model.objective.own_classifiers)
        return [self.decoding, *evaluators, MemoryForecast(), *([self.built.alarm] if self.writes_run else [])]

    def _latest(self, split: str) -> Evaluation:
        """The callback's last scores, with the module's cross-entropy."""
        evaluation = self.decoding.latest[split]
        if (loss := self.trainer.callback_metrics.get(f"{split}/ce_loss")) is not None:
            evaluation.metrics["ce_loss"] = float(loss)
        return evaluation

    def _metric_names(self) -> Sequence[str]:
        lag = [] if self.model.translator.layout.get("wait_k") is None else ["lag"]
        objective = self.model.objective
        examples, requirements = self.datamodule.examples["val"], objective.requirements.by_name
        rates = [f"requirement/{name}" for name, rule in requirements.items() if any(map(rule.applies, examples))]
        if scored := dict.fromkeys(e.corpus for e in examples if e.references):
            each = [f"{name}/{corpus}" for name in ("bleu", "chrf") for corpus in scored if corpus]
            return [*self.decoding.metric_names, *each, *lag, *rates, "ce_loss"]
        closeness = ["closeness"] * objective.stays_close
        return [*(metric.name for metric in self.decoding.metrics), "truncated", *lag, *rates, *closeness]
