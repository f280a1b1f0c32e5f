"""The two-pass model's weights, targets and files."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import torch
from safetensors.torch import load_file, save
from torch import nn

from seqrl.core.encoded import Encoded
from seqrl.core.vocabulary import Vocabulary
from seqrl.errors import require
from seqrl.hf.anatomy import decoder_table, output_layer
from seqrl.hf.loading import loading, model_folder
from seqrl.models.auto import AutoTranslator
from seqrl.models.selfcheck import mismatch
from seqrl.models.tuned.encoded import TunedEncoded
from seqrl.models.tuned.families import network_of
from seqrl.models.two_pass.decoders import DraftAttention, FirstPass
from seqrl.models.two_pass.policy import TwoPasses, joined
from seqrl.models.wrappers.wrapper import Wrapper
from seqrl.records import Batch, Example, Sequences

SECOND, WEIGHTS = "second", "two_pass.safetensors"  # in a saved folder: the plain model, and all other weights
COLUMN = "draft"


class TwoPass(Wrapper):
    """A first decoder writes a transcript or a draft, and a second translates from the source and the first's states.

    Both start as the pretrained decoder. The first learns the corpus's `draft` column or, without one, the reference.

    Args:
        name: A pretrained encoder-decoder, by hub name or folder, or a run of this class.
        source_prefix: Text put before each source, such as "translate English to German: ".
        source_lang: The source's language code, which multilingual models need.
        target_lang: The target's language code. It also picks BLEU's tokenizer, for any model.
        max_length: The most tokens of a source, a draft or a target.
        dropout: The main dropout rate, and a cap on the model's other ones. The default is the model's own.
        split_sentences: Translate a text's sentences apart, and join the results. By default on for a translation.
    """

    def __init__(
        self,
        name: str,
        source_prefix: str | None = None,
        *,
        source_lang: str | None = None,
        target_lang: str | None = None,
        max_length: int | None = None,
        dropout: float | None = None,
        split_sentences: bool | None = None,
    ) -> None:
        folder = Path(model_folder(name))
        plain = AutoTranslator(
            str(folder / SECOND) if is_two_pass(name) else name,
            source_prefix,
            source_lang=source_lang,
            target_lang=target_lang,
            max_length=max_length,
            dropout=dropout,
            protect=False,
            split_sentences=split_sentences,
        )
        super().__init__([plain])
        for option in ("tags", "wait_k", "context", "protect_terms", "protect_pattern"):
            require(not plain.layout.get(option), f"{name} was saved with {option}, which TwoPass does not take")
        problem = mismatch(model := plain.model, TunedEncoded, plain.codec)
        require(problem is None, f"TwoPass needs one of the families that seqrl runs itself. For {name}, {problem}")
        shared = [*model.get_encoder().parameters(), decoder_table(model).weight, output_layer(model).weight]
        self.second = plain
        self.first = deepcopy(model, {id(weight): weight for weight in shared})
        self.draft_attention = DraftAttention(network_of(model))
        if is_two_pass(name):
            self._load(folder / WEIGHTS)

    @property
    def vocabulary(self) -> Vocabulary:
        return replace(self.second.vocabulary, only_text=False)

    @property
    def layout(self) -> Mapping[str, object]:
        return {**super().layout, "two passes": True}

    def read(self, examples: Iterable[Example]) -> Iterator[Example]:
        for example in super().read(examples):
            _draft_of(example)
            yield example

    def collate(self, examples: Sequence[Example]) -> Batch:
        batch = super().collate(examples)
        if batch.target is None:
            return batch
        vocabulary, room = self.vocabulary, self.max_length - batch.prompt.size(1)
        drafts = [[*tokens, vocabulary.eos] for tokens in vocabulary.tokenize(list(map(_draft_of, examples)))]
        for example, draft in zip(examples, drafts, strict=True):
            require(len(draft) <= room, f"the draft of {example.describe()} has {len(draft)} tokens, and {room} fit")
        return replace(batch, target=joined(Sequences.pad(drafts, vocabulary.pad), batch.target, vocabulary))

    def lengths(self, examples: Sequence[Example]) -> list[int]:
        with_drafts = [replace(example, references=[_draft_of(example)]) for example in examples]
        return list(map(max, super().lengths(examples), super().lengths(with_drafts)))

    def encode(self, batch: Batch, dropout: bool = False) -> Encoded:
        first, second = (network_of(model).for_pass(dropout, False) for model in (self.first, self.second.model))
        return FirstPass(first, second, self.draft_attention, batch, self.vocabulary, TwoPasses)

    def save(self, folder: str | Path) -> None:
        self.second.save(Path(folder, SECOND))
        weights = {name: weight.detach().cpu() for name, weight in self._own().items()}
        Path(folder, WEIGHTS).write_bytes(save(weights))  # save_file ignores the umask

    def _own(self) -> dict[str, nn.Parameter]:
        """The weights that the plain model lacks. A shared one is listed under its first name only."""
        return {name: weight for name, weight in self.named_parameters() if not name.startswith("second.")}

    @torch.no_grad()
    def _load(self, path: Path) -> None:
        with loading("weights", str(path)):
            saved = load_file(path)
        shapes, wanted = ({name: weight.shape for name, weight in one.items()} for one in (saved, self._own()))
        require(shapes == wanted, f"{path} does not fit the model in {path.with_name(SECOND)}")
        for name, weight in self._own().items():
            weight.copy_(saved[name])


def is_two_pass(name: str) -> bool:
    return Path(model_folder(name), WEIGHTS).exists()


def _draft_of(example: Example) -> str:
    if not (example.references and example.source):
        return ""
    draft = example.extra.get(COLUMN, example.references[0])
    is_given = COLUMN not in example.extra or (isinstance(draft, str) and bool(draft.strip()))
    require(is_given, f"{example.describe()} has no text in the column {COLUMN}")
    return str(draft)
