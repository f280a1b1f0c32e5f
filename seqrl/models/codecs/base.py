"""What all layouts share: the decoder is given a prompt, and predicts the text and the EOS."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor
from transformers import GenerationConfig, PreTrainedModel, PreTrainedTokenizerBase

from seqrl.core.old_run import IS_OLD_RUN
from seqrl.core.vocabulary import Vocabulary
from seqrl.errors import InputError, require
from seqrl.hf.added_characters import save_tokenizer
from seqrl.hf.anatomy import output_layer, positions_by_side
from seqrl.models.settings import Settings
from seqrl.models.tags import tagged_tokens
from seqrl.protect.characters import GAP, decode, unknown_characters
from seqrl.protect.deploying import prefix_for
from seqrl.protect.spans import syntax_of
from seqrl.protect.taking_out import Protected, take_out, with_stand_ins
from seqrl.records import Batch, Example, Sequences

log = logging.getLogger(__name__)

DEFAULT_MAX_LENGTH = 1024  # for models like T5, whose positions have no end
PROTECT_OPTIONS = {"protect", "protect_terms", "protect_pattern"}  # for codecs that read text
SHARED_OPTIONS = {"source_lang", "target_lang", "context", "context_size", "tags"}


@dataclass
class Tokenized:
    """An example's token ids."""

    source: list[int]
    prompt: list[int]
    target: list[int] = field(default_factory=list)
    sentence: range = range(0)  # for wait-k: the places in `source` of the sentence itself
    protected: Protected | None = None


class Codec(ABC):
    """One layout for training and decoding."""

    kind: ClassVar[str]  # for messages
    options: ClassVar[set[str]]  # the settings that it takes, besides the shared ones
    auto_class: ClassVar[Any]  # what loads such models
    implementations: ClassVar[Sequence[type[Any]]]  # the kinds of `Encoded` that run them, the fastest first
    hears: ClassVar[bool] = False
    positions_key: ClassVar[str] = "max_position_embeddings"  # in the model's config

    prompt: list[int]  # that of the translator's own languages
    vocabulary: Vocabulary

    def __init__(
        self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, settings: Settings, max_length: int | None
    ) -> None:
        options = self.options | SHARED_OPTIONS | (set() if self.hears else PROTECT_OPTIONS)
        for option, value in settings.given().items():
            require(not value or option in options, f"{option} does not apply to {self.kind}")
        self.tokenizer, self.settings, self.lookback = _keeping_spaces(tokenizer), settings, settings.lookback
        for_encoder, for_decoder = positions_by_side(model)
        self.max_length = _max_length(getattr(model.config, self.positions_key, None), for_encoder, max_length)
        self._decoder_length = min(self.max_length, for_decoder or self.max_length)  # with the prompt
        eos = tokenizer.sep_token_id if tokenizer.eos_token_id is None else tokenizer.eos_token_id
        require(eos is not None, f"the tokenizer {tokenizer.name_or_path!r} has no end-of-sentence token")
        self._source_pad = eos if tokenizer.pad_token_id is None else tokenizer.pad_token_id
        self.vocabulary = Vocabulary(
            size=output_layer(model).weight.size(0),
            pad=self._source_pad,
            eos=eos,
            tokenize=self._target_tokens,
            spell=self._spell,
            unk=tokenizer.unk_token_id,
            write=self._write,
            has_gap=self._has_gap,
            tags=tuple(settings.tags or ()),
            only_text=not settings.tags,
        )
        self._known_languages: set[tuple[str | None, str | None]] = set()

    @property
    def layout(self) -> dict[str, object]:
        """Languages count only as far as they change the tokens."""
        settings = replace(self.settings, source_lang=None, target_lang=None, source_prefix=None).given()
        return settings | {"source_prefix": self.settings.source_prefix or "", "start tokens": self.prompt}

    def read(self, examples: Iterable[Example]) -> Iterator[Example]:
        usable = map(self._usable, examples)
        return usable if self.lookback is None else self.lookback.attach(usable)

    def batch_keys(self, examples: Sequence[Example]) -> Sequence[Hashable] | None:
        return None

    def collate(self, examples: Sequence[Example]) -> Batch:
        rows = self._rows(examples)
        for example, row in zip(examples, rows, strict=True):
            if self._decoder_length < (length := len(row.prompt) + len(row.target)) <= self.max_length:
                limit = f"the model's decoder takes {self._decoder_length}"
                raise InputError(f"the target of {example.describe()} has {length} tokens, and {limit}")
            if (length := self._length(row)) > self.max_length:
                raise InputError(f"{example.describe()} has {length} tokens, and max_length is {self.max_length}")
        batch = self._batch(examples, rows)
        batch.protected = [row.protected for row in rows if row.protected] or None
        return batch

    def as_seen(self, example: Example) -> tuple[Example, Protected | None]:
        if not self.settings.protect:
            return example, None
        terms, pattern = self.settings.protect_terms or (), self.settings.protect_pattern
        syntax = syntax_of(example.source, example.extra)
        phrases = [form for forms in example.constraints for form in ([forms] if isinstance(forms, str) else forms)]
        tokenizer = None if IS_OLD_RUN.get() else self.tokenizer
        try:
            protected = take_out(example.source, terms, pattern, tokenizer=tokenizer, syntax=syntax, phrases=phrases)
            if example.constraints and not protected.has_words:  # a copy of the source would lack them
                protected = take_out(example.source, terms, pattern, syntax=syntax, phrases=phrases)
        except InputError as error:
            raise InputError(f"{example.describe()}: {error}") from None
        references = [with_stand_ins(reference, protected) for reference in example.references]
        return replace(example, source=protected.text, references=references), protected

    def lengths(self, examples: Sequence[Example]) -> list[int]:
        return list(map(self._length, self._rows(examples)))

    def unknown(self, characters: Sequence[str]) -> list[str]:
        return unknown_characters(self.tokenizer, characters)

    def probe(self, tokens: Sequence[int]) -> Batch:
        """Two made-up sources of different lengths, from three ordinary tokens."""
        eos = self.vocabulary.eos
        source = Sequences.pad([[*tokens, eos], [tokens[-1], eos]], eos)
        return Batch([Example("")] * 2, source, torch.tensor([self.prompt] * 2), None)

    def save(self, folder: Path) -> None:
        save_tokenizer(self.tokenizer, folder)
        self._generation_config().save_pretrained(folder)

    @abstractmethod
    def forward_arguments(self, batch: Batch, place: int, output: Tensor) -> dict[str, Any]:
        """What the model's own forward pass takes for one of a batch's sources, followed by the tokens `output`."""

    @abstractmethod
    def _inputs(self, examples: Sequence[Example]) -> list[Tokenized]:
        """Each example's source and prompt, with all of its context."""

    def _usable(self, example: Example) -> Example:
        if (languages := (example.source_lang, example.target_lang)) not in self._known_languages and example.source:
            try:
                self._inputs([example])
            except InputError as error:
                raise InputError(f"{example.describe()}: {error}") from None
            self._known_languages.add(languages)
        if self.vocabulary.tags and example.references and example.source:
            tagged_tokens(example, self.vocabulary)
        return example

    def _rows(self, examples: Sequence[Example]) -> list[Tokenized]:
        seen = list(map(self.as_seen, examples))
        examples = [example for example, _ in seen]
        rows = self._inputs(examples)
        for place, example in enumerate(examples):
            while example.context and not self._leaves_room(rows[place]):
                example = replace(example, context=example.context[1:])
                [rows[place]] = self._inputs([example])
        if self.vocabulary.tags:
            targets = [tagged_tokens(e, self.vocabulary) if e.references else [] for e in examples]
        else:
            targets = self._target_tokens([example.references[0] if example.references else "" for example in examples])
        for row, target, (_, protected) in zip(rows, targets, seen, strict=True):
            row.target, row.protected = [*target, self.vocabulary.eos], protected
        return rows

    def _batch(self, examples: Sequence[Example], rows: Sequence[Tokenized]) -> Batch:
        source = Sequences.pad([row.source for row in rows], self._source_pad)
        has_target = all(example.references for example in examples)
        target = Sequences.pad([row.target for row in rows], self.vocabulary.pad) if has_target else None
        return Batch(list(examples), source, torch.tensor([row.prompt for row in rows]), target)

    def _length(self, row: Tokenized) -> int:
        decoded = len(row.prompt) + len(row.target)
        return max(len(row.source), decoded, 0 if decoded <= self._decoder_length else self.max_length + 1)

    def _leaves_room(self, row: Tokenized) -> bool:
        """Whether a context may stay. It does not ask the target, so that training and decoding keep the same."""
        return len(row.source) <= self.max_length and len(row.prompt) <= self.max_length // 2

    def _prefix_of(self, example: Example) -> str:
        if example.source_prefix is not None:
            return example.source_prefix
        language = example.target_lang or self.settings.target_lang
        return prefix_for(language, self.settings.source_prefix, self.settings.language_prefixes)

    def _generation_config(self) -> GenerationConfig:
        """The settings with which transformers' `generate` decodes greedily as seqrl does."""
        pad, ends = self.vocabulary.pad, [self.vocabulary.eos, *self.vocabulary.other_ends]
        return GenerationConfig(
            decoder_start_token_id=self.prompt[0] if self.prompt else None,
            forced_bos_token_id=self.prompt[1] if len(self.prompt) > 1 else None,
            eos_token_id=ends if ends[1:] else ends[0],
            pad_token_id=pad,
            bad_words_ids=None if pad in ends else [[pad]],
            max_length=self._decoder_length,
        )

    def _target_tokens(self, texts: list[str]) -> list[list[int]]:
        return list(self.tokenizer(text_target=texts, add_special_tokens=False, verbose=False)["input_ids"])

    def _write(self, rows: list[list[int]]) -> list[str]:
        texts = list(self.tokenizer.batch_decode(rows, skip_special_tokens=True))
        for place, row in enumerate(rows):
            if self.vocabulary.unk in row and not self._has_gap(row):
                texts[place] = decode(self.tokenizer, row)
        return texts

    def _has_gap(self, tokens: list[int]) -> bool:
        return GAP in decode(self.tokenizer, tokens)

    def _spell(self, tokens: list[int]) -> list[str]:
        return list(self.tokenizer.convert_ids_to_tokens(tokens))


def _keeping_spaces(tokenizer: PreTrainedTokenizerBase) -> PreTrainedTokenizerBase:
    """The tokenizer, or a copy that no longer "cleans up" the space in " .NET" or " ?", here or once it is saved."""
    if not tokenizer.clean_up_tokenization_spaces:
        return tokenizer
    if tokenizer.tokenize("a .") == tokenizer.tokenize("a."):  # WordPiece has no spaces to keep, and has to guess them
        return tokenizer
    tokenizer = copy(tokenizer)
    tokenizer.clean_up_tokenization_spaces = False
    return tokenizer


def _max_length(positions: int | None, for_encoder: int | None, wanted: int | None) -> int:
    """`positions` is a config's one limit, and `for_encoder` that of a model with a limit for each side."""
    if wanted is None:
        return positions or for_encoder or DEFAULT_MAX_LENGTH
    require(wanted >= 4, f"max_length must be at least 4, not {wanted}")
    require(positions is None or wanted <= positions, f"max_length is {wanted}, but the model takes {positions} tokens")
    if for_encoder is not None and wanted > for_encoder:
        log.warning("max_length is %d, but the model takes %d tokens, so that is the limit.", wanted, for_encoder)
    return min(wanted, for_encoder or wanted)
