"""What the model rewards share: a frozen encoder, comparing an output with other texts, and what it cannot read."""

from __future__ import annotations

import logging
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain, compress
from operator import and_
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

import torch
from torch import Tensor

from seqrl.data.lost_text import Lines, UnknownCharacters
from seqrl.data.segments import Segments
from seqrl.errors import if_memory_runs_out, require
from seqrl.hf.folders import model_folder
from seqrl.hf.loading import count_positions, load_model, load_tokenizer
from seqrl.nn.devices import KeepsFrequencies, choose_device, steady_attention
from seqrl.nn.linear import speed_up_linears
from seqrl.protect.characters import unknown_characters
from seqrl.records import Example
from seqrl.rewards.reward import ComparedWith, Reward, is_reference

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

log = logging.getLogger(__name__)

Dtype = Literal["float32", "bfloat16", "float16"]
Readout = Callable[[Any, Tensor], Tensor]  # the model's output and the mask [N, T] -> [N, ...]


class FrozenModel(KeepsFrequencies):
    """A model with its own tokenizer, length limit, device and precision, whatever the trainer around it is doing."""

    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        *,
        max_length: int | None,
        batch_size: int,
        device: str | None,
        dtype: Dtype,
    ) -> None:
        super().__init__()
        name = tokenizer.name_or_path
        require(batch_size >= 1, f"batch_size of the evaluator {name!r} must be at least 1, not {batch_size}")
        require(dtype in get_args(Dtype), f"dtype must be one of {', '.join(get_args(Dtype))}, not {dtype!r}")
        self.device = choose_device(device, "the evaluator's device")
        self.model: torch.nn.Module = model.requires_grad_(False).eval()
        self.segments = Segments(tokenizer, count_positions(model), max_length)
        # A decoder's classifier finds an input's end by the config's pad token, whatever the tokenizer's is.
        pad = getattr(model.config.get_text_config(), "pad_token_id", None)
        if has_pad := pad is not None and 0 <= pad < len(tokenizer):
            tokenizer.pad_token_id = pad
        self.batch_size = batch_size if batch_size > 1 and has_pad and self._ignores_padding() else 1
        if self.batch_size < batch_size:
            log.warning("batch_size has no effect, because the evaluator %r cannot take padding: set it to 1.", name)
        self.to(getattr(torch, dtype))
        speed_up_linears(self.model)

    def _ignores_padding(self) -> bool:
        """XLNet, for one, scores a row's last position, and FNet mixes all of them."""
        row = dict(self.segments.tokenizer("a", return_attention_mask=False))
        longer = {name: values * 2 for name, values in row.items()}
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            alone, padded = (self.model(**self.segments.pad(rows))[0][0] for rows in ([row], [row, longer]))
        return torch.allclose(alone, padded[: len(alone)], rtol=0, atol=1e-4 * max(1, float(alone.abs().max())))

    def run(self, inputs: Sequence[Sequence[str]], readout: Readout) -> Tensor:
        """`readout` of the model's output for N inputs of one or more texts each: [N, ...], float32, on the CPU."""

        def read(batch: Any) -> Tensor:
            with steady_attention():
                return readout(self.model(**batch), batch["attention_mask"].bool())

        with torch.inference_mode(False), torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            # Moved only now, because "cuda" means this process's own GPU only once the trainer has started.
            self.model.to(self.device).eval()
            with if_memory_runs_out(f"lower the batch_size of the evaluator {self.segments.tokenizer.name_or_path!r}"):
                return self.segments.apply(read, inputs, self.batch_size, self.device).float().cpu()


def load_trained(
    name: str, auto_class: Any, trust_remote_code: bool, unused: Sequence[str] = ()
) -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
    """A model and its tokenizer. The checkpoint must hold all weights but those of the submodules in `unused`."""
    tokenizer = load_tokenizer(name, trust_remote_code)
    model, _ = load_model(
        name,
        auto_class,
        trust_remote_code=trust_remote_code,
        may_be_new=lambda _, key: key.partition(".")[0] in unused,
        advice="it was not trained as one, and would give random scores",
    )
    return model, tokenizer


class Evaluator(Reward):
    """A reward that scores pairs of texts. A subclass sets `frozen` and implements `compare`.

    A pair that its model cannot read whole gets the lowest score, or an output could hide anything behind the cut.
    """

    frozen: FrozenModel
    _lowest_score = 0.0

    def __init__(
        self,
        model: str,
        compare_with: ComparedWith,
        weight: float = 1.0,
        name: str | None = None,
        allow_cuts: bool | None = None,
    ) -> None:
        super().__init__(weight, name)
        self.needs_references = is_reference(compare_with)
        self._measures = f"{type(self).name} {Path(model_folder(model)).resolve() if Path(model).is_dir() else model}"
        self.compare_with, self.allow_cuts = compare_with, allow_cuts

    @abstractmethod
    def compare(self, pairs: Sequence[tuple[str, ...]]) -> Tensor:
        """Scores [N] of N distinct pairs: a source or a reference, then a hypothesis, or whatever `_inputs` gives."""

    def check(self, examples: Sequence[Example]) -> None:
        super().check(examples)
        for example, has_room in zip(examples, self._have_room(examples), strict=True):
            require(
                has_room,
                f"{example.describe()} and its translation are too long for the reward {self.name!r}, which reads "
                f"{self.frozen.segments.max_length} tokens. Split or remove it, or set allow_cuts to score what fits",
            )

    def score(self, examples: Sequence[Example], hypotheses: Sequence[str]) -> list[float]:
        groups = [self._inputs(example, text) for example, text in zip(examples, hypotheses, strict=True)]
        # Where a whole translation has no room, one that leaves something out must not win by fitting.
        whole = list(map(and_, self._fit(groups), self._have_room(examples)))
        self.frozen.segments.cut += whole.count(False)
        pairs = list(dict.fromkeys(pair for group in compress(groups, whole) for pair in group))
        scores = dict(zip(pairs, self.compare(pairs), strict=True)) if pairs else {}
        # torch's max passes a NaN on to be reported, where Python's could hide it.
        return [
            torch.stack([scores[pair] for pair in group]).max().item() if is_whole else self._lowest_score
            for group, is_whole in zip(groups, whole, strict=True)
        ]

    def notes(self) -> dict[str, float]:
        return {f"cut/{self.name}": self.frozen.segments.cut}

    def text_read(self, example: Example, hypothesis: str) -> str:
        """All that the model reads to score one output."""
        return " ".join(chain(*self._inputs(example, hypothesis)))

    def _inputs(self, example: Example, hypothesis: str) -> list[tuple[str, ...]]:
        """What to score for one output. The best of them counts."""
        texts = example.references if self.compare_with == "reference" else [example.source]
        return [(text, hypothesis) for text in texts]

    def _model_inputs(self, pair: tuple[str, ...]) -> list[tuple[str, ...]]:
        """The texts that the model reads together, in each of its passes over a pair."""
        return [pair]

    def _fit(self, groups: Sequence[Sequence[tuple[str, ...]]]) -> list[bool]:
        """Whether each group of pairs may be scored."""
        if self.allow_cuts:
            return [True] * len(groups)
        passes = [[texts for pair in group for texts in self._model_inputs(pair)] for group in groups]
        distinct = list(dict.fromkeys(chain(*passes)))
        too_long = set(distinct) - set(compress(distinct, self.frozen.segments.fit(distinct)))
        return list(map(too_long.isdisjoint, passes))

    def _have_room(self, examples: Sequence[Example]) -> list[bool]:
        """For an output as long as the first reference or, without one, the source."""
        return self._fit([self._inputs(example, [*example.references, example.source][0]) for example in examples])


class Unread:
    """The characters that a tokenizer lacks, gathered so that they are warned of once. `reader` names its model."""

    def __init__(self, reader: str, tokenizer: PreTrainedTokenizerBase) -> None:
        self._reader, self._lines = reader, Lines()
        self._characters = UnknownCharacters(partial(unknown_characters, tokenizer))

    def watch(self, examples: Sequence[Example], texts: Sequence[str]) -> None:
        """`texts` has all that the model reads of each example."""
        for example, lacking in zip(examples, self._characters.find(texts), strict=True):
            if lacking:
                self._lines.add(example, lacking)

    def warn(self, corpus: str) -> None:
        """Of what has been watched since the last call."""
        if lines := self._lines:
            log.warning(
                "%s has characters that the tokenizer of %s lacks, so it cannot tell them apart, in %s: %s  "
                "Replace them in the text, or take a model that knows them.",
                *(corpus, self._reader, lines, lines.name_causes()),
            )
        self._lines = Lines()


class UnreadByRewards:
    """The same for each evaluator among some rewards and their parts."""

    def __init__(self, rewards: Iterable[Reward]) -> None:
        parts = [part for reward in rewards for part in reward.parts() if isinstance(part, Evaluator)]
        self._unread = [(part, Unread(repr(part.name), part.frozen.segments.tokenizer)) for part in parts]

    def watch(self, examples: Sequence[Example], outputs: Sequence[str] | None = None) -> None:
        """Without `outputs`, the references stand in for them."""
        for part, unread in self._unread:
            pairs = zip(examples, outputs or (" ".join(example.references) for example in examples), strict=True)
            unread.watch(examples, [part.text_read(*pair) for pair in pairs])

    def warn(self, corpus: str) -> None:
        for _, unread in self._unread:
            unread.warn(corpus)


def warn_of_unread(
    rewards: Iterable[Reward], corpus: str, examples: Sequence[Example], outputs: Sequence[str] | None = None
) -> None:
    """For a corpus that is at hand as a whole."""
    unread = UnreadByRewards(rewards)
    unread.watch(examples, outputs)
    unread.warn(corpus)
