"""In-loop decoding: the metrics that users care about, while the model trains."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from math import ceil
from statistics import fmean
from typing import TYPE_CHECKING, Any

import pytorch_lightning
import torch
from pytorch_lightning import LightningModule, Trainer
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from seqrl.core.translator import Translator
from seqrl.data.lost_text import TRAIN_IN_PYTHON, LostText
from seqrl.errors import InputError, if_memory_runs_out, require
from seqrl.hf.loading import load_tokenizer
from seqrl.lightning.distributed import gather
from seqrl.lightning.evaluation import DAMAGE, SHORTFALL, Evaluation
from seqrl.lightning.sharding import gathered_weights
from seqrl.models import HFTranslator
from seqrl.objective import Objective
from seqrl.progress import progress_bar
from seqrl.records import Example, by_corpus
from seqrl.requirements import Requirement
from seqrl.requirements.damage import Damage
from seqrl.requirements.files import given
from seqrl.requirements.findings import findings
from seqrl.rewards import Reward, corpus_scores
from seqrl.rewards.lexical.sacre import CorpusScore, looks_unsegmented
from seqrl.rewards.neural.evaluator import warn_of_unread
from seqrl.rewards.reward import Scorecard, warn_of_weights
from seqrl.search import SearchOptions, translate
from seqrl.search.options import idle_options
from seqrl.search.translations import Translation, independent_parts

OWN_CORPUS = "DecodingCallback's corpus"
BUILT_IN_METRICS = ("bleu", "chrf", "truncated")
MEMORY_ADVICE = "lower data.eval_batch_size (the callback's batch_size) or decoding.search.beam_size"

if TYPE_CHECKING or find_spec("lightning") is None:
    Callback = pytorch_lightning.Callback
else:
    import lightning.pytorch

    class Callback(pytorch_lightning.Callback, lightning.pytorch.Callback):
        """Both of Lightning's packages accept it as their own."""


class DecodingCallback(Callback):
    """Translates a corpus at each validation and test, and logs `val/bleu`, `val/chrf` and any other metrics.

    It works on any Lightning module that holds a Hugging Face model or a `Translator`.

    Args:
        examples: What to translate at validation. The default is the corpora of seqrl's data module.
        translator: The module's model, as in `HFTranslator(model, tokenizer, source_prefix)`. By default the callback
            finds the model and its tokenizer in the module.
        every_n_steps: Decode after every N updates, and not at each validation.
        search: How to decode. The default is greedy.
        metrics: Rewards that are only watched. Each one's corpus score, usually its mean, is logged as `val/NAME`.
        num_examples: How many translations of each corpus to keep, in `examples.jsonl` beside the logs.
        batch_size: Sources decoded at once.
        requirements: Rules to watch, each as `val/requirement/NAME`. By default those of the module's `objective`.
        max_damage: The chrF that a model may lose apart from its requirements, which is `val/damage`. Beyond it, a
            model is not kept. By default 2 against references, and 12 against the starting model's own outputs.
    """

    def __init__(
        self,
        examples: Sequence[Example] | None = None,
        translator: Translator | None = None,
        *,
        every_n_steps: int | None = None,
        search: SearchOptions = SearchOptions(),
        metrics: list[Reward] | None = None,
        num_examples: int = 5,
        batch_size: int = 64,
        requirements: list[Requirement] | str | None = None,
        max_damage: float | None = None,
    ) -> None:
        require(max_damage is None or max_damage >= 0, f"max_damage must be at least 0, not {max_damage}")
        require(examples is None or len(examples) > 0, "examples is empty")
        require(every_n_steps is None or every_n_steps >= 1, f"every_n_steps must be at least 1, not {every_n_steps}")
        require(not search.score_reference, "search.score_reference would pass the references off as translations")
        require(num_examples >= 0, f"num_examples must be at least 0, not {num_examples}")
        require(batch_size >= 1, f"batch_size must be at least 1, not {batch_size}")
        self.examples, self.translator, self.every_n_steps = examples, translator, every_n_steps
        self.search, self.metrics = search, metrics or []
        self.num_examples, self.batch_size = num_examples, batch_size
        self.latest: dict[str, Evaluation] = {}  # by "val" and "test"
        self._requirements = given(requirements)
        self._max_damage = max_damage
        self._damages: dict[str, Damage] = {}  # by split, once the starting model has translated it
        self._decoded_at = 0
        self._warned_of: set[str] = set()  # corpora
        for name in self.metric_names:
            require(self.metric_names.count(name) == 1, f"two metrics are called {name!r}: give one another name")
        warn_of_weights(self.metrics)
        unwritten = filter(search.is_set, ("nbest", "print_alignment"))
        idle = idle_options(search, are_scores_used=False) | dict.fromkeys(unwritten, "only seqrl translate writes it")
        for option, reason in idle.items():
            warnings.warn(f"decoding.search.{option} has no effect, because {reason}", stacklevel=1)

    @property
    def metric_names(self) -> list[str]:
        return [*BUILT_IN_METRICS, *(metric.name for metric in self.metrics)]

    def check(self, examples: Sequence[Example]) -> None:
        """Refuse a corpus that the metrics cannot score."""
        for places in by_corpus(examples).values():
            corpus = [examples[place] for place in places]
            if looks_unsegmented(corpus):
                raise InputError(
                    f"BLEU would be about 0 on the corpus of {corpus[0].describe()}: its references are in a script "
                    "without spaces. Set the translator's target_lang, such as zh, ja or th"
                )
            corpus_scores(corpus, [""] * len(corpus))  # the language's tokenizer may not be installed
        for metric in self.metrics:
            metric.check(examples)
        self._requirements.check_input(examples)
        self.search.build().check(examples)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._translator = self.translator or _find_translator(pl_module)
        objective = getattr(pl_module, "objective", None)
        self._objective = objective if isinstance(objective, Objective) else Objective()
        self._requirements = self._requirements or self._objective.requirements
        if self.examples is not None:
            self.check(examples := self._read(self.examples))
            if trainer.is_global_zero and OWN_CORPUS not in self._warned_of:  # a data module warns of its own corpora
                lost_text = LostText(self._translator)
                lost_text.watch(examples)
                lost_text.warn(OWN_CORPUS, TRAIN_IN_PYTHON)
                self._warn_of_unread(OWN_CORPUS, examples)
        elif not hasattr(_data_module(trainer), "examples"):
            raise InputError("DecodingCallback needs examples, such as read_corpus('val.en', 'val.de')")
        elif self.metrics and stage == "fit" and not {"val", "test"} & set(_data_module(trainer).examples):
            warnings.warn("decoding.metrics has no effect, because nothing is scored: give data.val", stacklevel=1)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._decoded_at = trainer.global_step
        require(
            self.examples is None or self.every_n_steps is not None or trainer.enable_validation,
            "DecodingCallback would never decode, because this run has no validation: give it every_n_steps",
        )
        if 0 <= trainer.max_steps < (self.every_n_steps or 0):
            warnings.warn("DecodingCallback will not decode, because every_n_steps is above max_steps", stacklevel=1)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        step = trainer.global_step  # it stands still while gradients accumulate
        if self.every_n_steps and step % self.every_n_steps == 0 and step != self._decoded_at:
            self._decoded_at = step
            with gathered_weights(trainer):
                self._decode("val", trainer, pl_module)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.sanity_checking and (self.every_n_steps is None or trainer.state.fn != "fit"):
            self._decode("val", trainer, pl_module)

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.examples is None:
            self._decode("test", trainer, pl_module)

    def _read(self, examples: Sequence[Example]) -> list[Example]:
        return list(self._translator.read(self._translator.with_languages(examples)))

    def _decode(self, split: str, trainer: Trainer, module: LightningModule) -> None:
        examples = self._read(self.examples or _corpus(trainer, split))
        if trainer.is_global_zero and self.examples is None:
            self._warn_of_unread(f"data.{split}", examples)
        with trainer.precision_plugin.forward_context(), if_memory_runs_out(MEMORY_ADVICE):
            outputs = self._translate(examples, split, trainer)
            is_untuned = trainer.global_step == 0 and trainer.ckpt_path is None and split not in self._damages
            if self._requirements and is_untuned and trainer.is_global_zero:
                searcher = self.search.build()
                self._damages[split] = Damage(self._requirements, self._translator, searcher, examples, outputs)
        evaluation = Evaluation(split, trainer.global_step, {})
        if trainer.is_global_zero:  # one process scores, so that all act on the very same numbers
            evaluation.metrics, evaluation.signatures = self._score(examples, outputs)
            if self._requirements:
                self._judge(evaluation, examples, outputs)
        self.latest[split] = evaluation = trainer.strategy.broadcast(evaluation)
        evaluation.outputs = [(example, output.text) for example, output in zip(examples, outputs, strict=True)]
        shown = [place for places in by_corpus(examples).values() for place in places[: self.num_examples]]
        evaluation.translations = [
            {"source": example.source, "translation": text, "references": example.references}
            for example, text in (evaluation.outputs[place] for place in shown)
        ]
        evaluation.report(module, headline="bleu")

    def _warn_of_unread(self, corpus: str, examples: Sequence[Example]) -> None:
        if corpus not in self._warned_of:
            self._warned_of.add(corpus)
            warn_of_unread(self.metrics, corpus, examples)

    def _translate(self, examples: Sequence[Example], split: str, trainer: Trainer) -> list[Translation]:
        """The processes share out the batches that one would make, so their number changes no output."""
        batches = enumerate(independent_parts(self._translator, examples, self.batch_size))
        owners = {place: number % trainer.world_size for number, places in batches for place in places}
        is_own = [owners.get(place, 0) == trainer.global_rank for place in range(len(examples))]
        share = [example if mine else Example("") for example, mine in zip(examples, is_own, strict=True)]
        is_hidden = trainer.progress_bar_callback is None or not trainer.is_global_zero
        with progress_bar(f"Translating {split}", "sentences", sum(is_own), disable=is_hidden) as bar:
            translated = translate(self._translator, self.search.build(), share, self.batch_size, bar.update)
            ranks = gather(trainer, translated)
        outputs = [ranks[owners.get(place, 0)][place] for place in range(len(examples))]
        pairs = zip(examples, outputs, strict=True)
        return [replace(output, text=self._requirements.substituted(example, output.text)) for example, output in pairs]

    def _score(
        self, examples: Sequence[Example], outputs: Sequence[Translation]
    ) -> tuple[dict[str, float], dict[str, str]]:
        """The metrics and their signatures. With several corpora, BLEU and chrF are the means of each one's own."""
        texts = [output.text for output in outputs]
        scores: dict[str, dict[str, CorpusScore]] = defaultdict(dict)
        for corpus, places in by_corpus(examples).items():
            if any(examples[place].references for place in places):
                for name, score in corpus_scores([examples[n] for n in places], [texts[n] for n in places]).items():
                    scores[name][f"{name}/{corpus}" if corpus else name] = score
        metrics = {name: fmean(score.score for score in by_key.values()) for name, by_key in scores.items()}
        each = {key: score for by_key in scores.values() for key, score in by_key.items()}
        metrics |= {key: score.score for key, score in each.items()}
        metrics |= self._watched(examples, texts)
        metrics["truncated"] = fmean(not output.finished for output in outputs)
        if lags := [output.lag for output in outputs if output.lag is not None]:
            metrics["lag"] = fmean(lags)
        return metrics, {key: score.signature for key, score in each.items()}

    def _judge(self, evaluation: Evaluation, examples: Sequence[Example], outputs: Sequence[Translation]) -> None:
        """Adds the requirements' findings and metrics, and the damage with its bound."""
        texts, metrics = [output.text for output in outputs], evaluation.metrics
        evaluation.findings = findings(self._requirements, examples, texts, [output.finished for output in outputs])
        for finding in evaluation.findings:
            if finding["applicable"]:
                metrics[f"requirement/{finding['name']}"] = finding["rate"]
        metrics[SHORTFALL] = sum(max(0.0, finding["required"] - finding["rate"]) for finding in evaluation.findings)
        if self._objective.job.stays_close and not any(example.references for example in examples):
            metrics["closeness"] = self._objective.job.closeness(self._translator, examples, texts)
        if (damage := self._damages.get(evaluation.split)) is not None:
            metrics[DAMAGE] = damage(texts)
            evaluation.max_damage = damage.default_bound if self._max_damage is None else self._max_damage
            if evaluation.is_damaged:  # it then ranks below any model within the bound, whatever rates that misses
                metrics[SHORTFALL] += len(evaluation.findings)

    def _watched(self, examples: Sequence[Example], texts: Sequence[str]) -> dict[str, float]:
        """Each reward over all sentences and, as `compare` would give it, over each of several corpora."""
        card, scores = Scorecard(examples, texts), {}
        for metric in self.metrics:
            scores[metric.name] = (tally := card.tally(metric)).score
            for corpus in filter(None, by_corpus(examples)):
                is_in_it = [example.corpus == corpus for example in examples]
                scores[f"{metric.name}/{corpus}"] = tally.of(torch.tensor(is_in_it, dtype=torch.float64, device="cpu"))
        return scores


def _data_module(trainer: Trainer) -> Any:
    return getattr(trainer, "datamodule", None)


def _corpus(trainer: Trainer, split: str) -> list[Example]:
    """The data module's examples, as far as the trainer's `limit_val_batches` or `limit_test_batches` reaches."""
    data = _data_module(trainer)
    examples: list[Example] = data.examples[split]
    limit = getattr(trainer, f"limit_{split}_batches")
    batches = limit if isinstance(limit, int) else int(limit * ceil(len(examples) / data.eval_batch_size))
    return examples[: batches * data.eval_batch_size]


def _find_translator(module: LightningModule) -> Translator:
    for part in module.modules():
        if isinstance(part, Translator):
            return part
    # A second model could be a teacher or a frozen copy, so the callback does not guess.
    models = [part for part in module.modules() if isinstance(part, PreTrainedModel) and part.can_generate()]
    models = [model for model in models if model.config.is_encoder_decoder] or models
    holder, advice = type(module).__name__, "pass DecodingCallback(translator=HFTranslator(model, tokenizer))"
    require(len(models) == 1, f"{holder} holds {len(models)} Hugging Face models that generate: {advice}")
    for value in vars(module).values():
        if isinstance(value, PreTrainedTokenizerBase):
            return HFTranslator(models[0], value)
    if not models[0].name_or_path:
        raise InputError(f"{holder} holds no tokenizer: {advice}")
    return HFTranslator(models[0], load_tokenizer(models[0].name_or_path))
