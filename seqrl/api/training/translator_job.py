"""The task `translator`: what it adds to the steps of `Job`, in their order, and the command `predict`."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, product
from pathlib import Path
from typing import Any, cast

import torch
from pytorch_lightning import Callback

from seqrl.api.files import check_output, flaws_of, has_content, has_units, write
from seqrl.api.messages import show
from seqrl.api.training import characters, defaults, idle_options, rewriting, summary
from seqrl.api.training.job import Job
from seqrl.api.training.location import check_not_inputs
from seqrl.core.translator import Translator
from seqrl.data.catalogues.opening import is_catalogue
from seqrl.data.training_set import TrainingSet
from seqrl.errors import InputError, require
from seqrl.lightning import DecodingCallback, RewardAlarm, TranslationData, TranslatorModule
from seqrl.lightning.callbacks.own_evaluator import callbacks_for
from seqrl.lightning.callbacks.progress import MemoryForecast
from seqrl.lightning.callbacks.run_record import KeepBestOutputs, KeepRollouts
from seqrl.lightning.distributed import gather
from seqrl.lightning.evaluation import DAMAGE, Evaluation
from seqrl.objective import Objective
from seqrl.options import Parser, texts_in
from seqrl.requirements.files import fingerprint
from seqrl.requirements.findings import outlook
from seqrl.runs import results
from seqrl.runs.checkpoint import BEST_CHECKPOINT, FINE_TUNED_CHECKPOINT
from seqrl.runs.ledger import add_to_ledger, file_entry, recording
from seqrl.runs.ownership import check_free, is_own, is_run

log = logging.getLogger(__name__)


class TranslatorJob(Job):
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
    idle_flags, linked = idle_options.IDLE_FOR_TRANSLATORS, ("search",)

    @classmethod
    def new_parser(cls, command: str) -> Parser:
        parser = super().new_parser(command)
        parser.open_options = defaults.OPEN
        parser.add_class_arguments(
            DecodingCallback,
            "decoding",
            skip={"examples", "translator", "every_n_steps", "requirements", "batch_size"},
            instantiate=False,
        )
        parser.keep_paths_as_text("data.")  # or a corpus would be taken for a YAML file that describes corpora
        parser.add_class_arguments(RewardAlarm, "alarm", instantiate=False)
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
                "model.objective": dict(defaults.DEFAULT_OBJECTIVE),
            }
        )
        return parser

    def _settle_options(self) -> None:
        super()._settle_options()
        require(
            self.command == "predict" or not self.request.has_flag("output"),
            "output is for predict. A run's folder is trainer.default_root_dir",
        )
        if self.options.wait_k is not None:
            translator = self.options.model.translator.init_args
            require("wait_k" in translator, "wait_k: give it to each of the translators in model.translator")
            translator.wait_k, self.options.wait_k = self.options.wait_k, None
        if (name := self.options.keep_as) is not None:
            require(self.command in ("validate", "test"), "keep_as is for validate and test")
            require(bool(re.fullmatch(r"[\w.-]+", name)), f"keep_as takes letters, digits, . _ and -, not {name!r}")
            require(self.location.is_resumed, "keep_as needs the run's own model: give its config, and no other model")
        characters.keep_characters(self.options, self.stored)

    def _make_module(self) -> TranslatorModule:
        """What follows the model or the corpora is filled in once those are there, and before it is built."""
        options, data, is_fit = self.options, self.datamodule, self.command == "fit"
        left_out = self.request.left_out if is_fit else set()
        translator = self._load_translator()
        if is_fit:
            defaults.fill_training(options, left_out, translator, data)
        objective = self.request.built("model.objective") or Objective()
        if is_fit:
            defaults.fill_for_objective(options, left_out, translator, data, objective)
        arguments = self.request.built("model", "translator", "objective")
        if is_fit and characters.fill_characters(options, translator, objective.requirements, data):
            del translator  # or memory would hold the model twice
            torch.manual_seed(options.seed_everything)  # for the same random weights as the run's config.yaml gives
            translator = self._load_translator()
        watching = self.request.built("decoding")
        self.decoding = DecodingCallback(**watching, batch_size=data.eval_batch_size)
        self.alarm = RewardAlarm(**self.request.built("alarm"))
        judges = defaults.fill_judging(options, left_out, translator, data, objective)
        self.decoding.metrics += [judge for judge in judges if judge.name not in self.decoding.metric_names]
        return TranslatorModule(translator, objective, **arguments, search=watching["search"])

    def _load_translator(self) -> Translator:
        translator: Translator = self.request.built("model.translator")
        corpora = [self.options.data[split] for split in ("train", "val", "test", "predict")]
        if any(is_catalogue(name) for _, name in texts_in(corpora)):
            translator.expect_catalogues()
        return translator

    def _follows_time(self) -> bool:
        return self.model.phases is not None

    def _task_callbacks(self) -> list[Callback]:
        evaluators = callbacks_for(self.model.objective.reward)
        return [self.decoding, *evaluators, MemoryForecast(), *([self.alarm] if self.writes_run else [])]

    def _keepers(self) -> list[Callback]:
        rollouts = [KeepRollouts(self.folder)] if self.options.keep_rollouts else []
        return [KeepBestOutputs(self.folder, self.decoding, self.best), *rollouts]

    def _check_inputs(self) -> None:
        for requirement in self.model.objective.requirements:  # a file of rules may name further files
            for option in requirement.guard.paths():
                self.inputs.setdefault(str(requirement.guard.given_arguments()[option]), "model.objective.requirements")
        super()._check_inputs()
        objective = self.model.objective
        require(
            not (self.best.monitor == "val/closeness" and objective.job.anchor_moves and "val" in self.scored),
            "val/closeness cannot choose among models that learn from references. Give a data.val with references",
        )
        for split in ("val", "test"):
            if examples := self.datamodule.examples.get(split):
                self.decoding.check(examples)
                objective.requirements.check_input(examples)
                require(
                    bool(self.decoding.metrics or objective.job.stays_close) or any(e.references for e in examples),
                    f"data.{split} has no references: give some, or a reward in decoding.metrics that needs none",
                )

    def _task_files(self) -> list[str]:
        files = [results.EXAMPLES_FILE] if self.scored and self.decoding.num_examples else []
        for split, file in product(self.scored, (results.BEFORE_FILE, results.OUTPUTS_FILE)):
            files += results.output_files(split, self.datamodule.examples[split], file)
        files += [FINE_TUNED_CHECKPOINT] * (self.model.phases is not None)
        files += [results.TARGETS_FILE] * self.model.objective.teaches
        return files + [results.ROLLOUTS_FILE] * self.options.keep_rollouts

    def _selection(self) -> list[Any]:
        return [files] if (files := fingerprint(self.model.objective.requirements)) else []

    def _idle_options(self) -> dict[str, list[str]]:
        return idle_options.of_translator(self.options, self.model.objective, self.scored)

    def _metric_names(self) -> Sequence[str]:
        lag = [] if self.model.translator.layout.get("wait_k") is None else ["lag"]
        objective = self.model.objective
        examples, requirements = self.datamodule.examples["val"], objective.requirements.by_name
        rates = [f"requirement/{name}" for name, rule in requirements.items() if any(map(rule.applies, examples))]
        rates += [DAMAGE] * bool(requirements)
        if scored := dict.fromkeys(e.corpus for e in examples if e.references):
            each = [f"{name}/{corpus}" for name in ("bleu", "chrf") for corpus in scored if corpus]
            return [*self.decoding.metric_names, *each, *lag, *rates, "ce_loss"]
        closeness = ["closeness"] * objective.job.stays_close
        return [*(metric.name for metric in self.decoding.metrics), "truncated", *lag, *rates, *closeness]

    def _latest(self, split: str) -> Evaluation:
        """The callback's last scores, with the module's cross-entropy."""
        evaluation = self.decoding.latest[split]
        if (loss := self.trainer.callback_metrics.get(f"{split}/ce_loss")) is not None:
            evaluation.metrics["ce_loss"] = float(loss)
        return evaluation

    def _announce(self) -> None:
        objective = self.model.objective
        is_plain = objective.job.learns_references and not objective.requirements
        if is_plain and defaults.has_no_plan(self.options, self.request.left_out):
            log.info("Fine-tuning first often does better: add --model.objective.schedule.likelihood_steps auto.")
        if requirements := objective.requirements:
            findings = self.folder.before["val"].findings if "val" in self.scored else []
            today = {finding["name"]: finding for finding in findings}
            train = cast(TrainingSet, self.datamodule.examples["train"]).sample()
            self._show(f"\n{outlook(requirements, train, today)}\n")
            if not any(finding["applicable"] for scored in self.folder.before.values() for finding in scored.findings):
                log.warning("No rate can be checked. Give a data.val with sentences to which the requirements apply.")

    def _scores(self, root: Path) -> tuple[str, dict[str, Evaluation]]:
        """After two phases, the table has a column for each."""
        phases, splits = self.model.phases, self.scored
        broadcast = self.trainer.strategy.broadcast
        if not (splits and phases and phases.switched_at and broadcast(is_own(root, FINE_TUNED_CHECKPOINT))):
            return super()._scores(root)
        # If fine-tuning has given the best model, the rewards are judged by their last one.
        is_best = self.best.step > phases.switched_at
        rewarded = self._of_best(root) if is_best else self._evaluate(splits)
        tuned = self._evaluate(splits, root / FINE_TUNED_CHECKPOINT)
        is_tuned = self.best.step == phases.best_step
        after = rewarded if is_best else tuned if is_tuned else self._evaluate(splits, root / BEST_CHECKPOINT)
        if not self.trainer.is_global_zero:
            return "", after
        first_phase = summary.TAUGHT if self.model.objective.requirements else summary.FINE_TUNED
        columns = {"untuned": self.folder.before, first_phase: tuned, "with rewards": rewarded}
        judges = self.decoding.metrics, self.model.objective.requirements
        p = {split: summary.p_values(tuned[split], rewarded[split], *judges) for split in splits}
        monitor, sign = self.best.monitor.removeprefix("val/"), self.best.sign
        gains = [
            summary.gain([column[split] for column in columns.values()], p[split], monitor, sign, is_best)
            for split in splits
        ]
        replace(results.RunRecord.read(root), gains=gains).write(root)
        return "\n".join([summary.score_table(columns, p), "", *(gain["sentence"] for gain in gains)]), after

    def _conclude(self, root: Path, after: Mapping[str, Evaluation]) -> list[summary.Verdict]:
        if after and rewriting.is_rewriting(self.options):
            show(rewriting.shown_outputs(after.get("test") or after["val"]))
        if verdicts := summary.verdicts(self.model.objective.prices, self.folder.before, after):
            show("\n".join(f"{summary.describe(verdict)}\n" for verdict in verdicts))
            replace(results.RunRecord.read(root), requirements=verdicts).write(root)
        teacher = self.model.objective.teacher
        if teacher.targets:
            with recording(root, results.TARGETS_FILE) as new, new.open("w", encoding="utf-8") as file:
                file.writelines(map(results.json_line, teacher.table(self.model.translator, self.datamodule.taught)))
            show(f"What the model was taught is in {root / results.TARGETS_FILE}, to read, correct and train on.")
        return verdicts

    def _check_model(self) -> None:
        step = self.alarm.stopped_at
        require(
            step is None or self.best.step < step,
            f"the run has no model from before the alarm of step {step}, so do not use this one. Guard the reward, "
            "and validate earlier with trainer.val_check_interval",
        )

    def _score(self, split: str) -> None:
        if (name := self.options.keep_as) is not None:
            files = results.output_files(name, self.datamodule.examples.get(split, []))
            check_not_inputs([self.root / file for file in files], self.inputs)
            check_free(self.root, files, "choose another keep_as")
        super()._score(split)
        if name is not None and self.trainer.is_global_zero:
            results.write_outputs(self.root, name, self._latest(split).outputs)

    def predict(self) -> None:
        default = self.root / results.PREDICTIONS_FILE
        path = Path(self.options.output or default)
        check_output(path, [*self.inputs, *map(str, [*self.request.configs, self.location.checkpoint])])
        require(not has_units(str(path)), f"output: predict writes plain lines. To fill in {path}, use seqrl translate")
        if self.options.output:
            is_free = self.options.overwrite or not has_content(path)
            require(is_free, f"output: {path} exists already. Name another file, or give --overwrite true")
        else:
            require(
                self.location.is_resumed or not is_run(self.root),
                f"these are not the weights of the run in {self.root}, so name another file with --output",
            )
            check_free(self.root, [default.name], "name a file with --output")
        keeps_all = self.options.keep_incomplete
        self.model.as_prediction = lambda output: None if flaws_of(output) and not keeps_all else output.text
        batches = self.trainer.predict(
            self.model, datamodule=self.datamodule, ckpt_path=self.location.checkpoint, weights_only=True
        )
        turns = zip(*gather(self.trainer, batches or []), strict=True)  # only one process has each batch's lines
        texts = [text for turn in turns for text in chain.from_iterable(turn)]
        if self.trainer.is_global_zero:
            write([[" ".join((text or "").splitlines()) for text in texts]], path)
            if path.absolute() == default.absolute() and path.is_file():
                add_to_ledger(self.root, [file_entry(default.name, path)])
            show(f"{len(texts) - texts.count(None)} translations are in {path}")
            if None in texts:
                raise InputError(
                    f"{texts.count(None):,} line(s) are left blank, because their translation is cut or has a gap. "
                    f"The first is line {texts.index(None) + 1}. To write them too, give --keep_incomplete true"
                )
