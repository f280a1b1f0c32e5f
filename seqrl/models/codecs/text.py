"""The layout of encoder-decoders that read text."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy, deepcopy
from dataclasses import replace
from functools import partial
from os.path import commonprefix
from typing import Any, ClassVar

import torch
from torch import Tensor
from transformers import (
    AutoModelForSeq2SeqLM,
    FSMTTokenizer,
    GenerationConfig,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

from seqrl.models.codecs.base import Codec, Tokenized
from seqrl.models.generic import FSMTEncoded, GenericEncoded
from seqrl.models.settings import Settings
from seqrl.models.tuned.encoded import TunedEncoded
from seqrl.protect.characters import unknown_characters
from seqrl.protect.deploying import model_language
from seqrl.records import Batch, Example, WaitK, grouped


class TextCodec(Codec):
    """The source is each sentence of the context with an EOS, the prefix, and the text.

    | Family                  | Prompt          |
    |-------------------------|-----------------|
    | T5, Marian              | start           |
    | BART                    | start, BOS      |
    | mBART, PLBart           | language        |
    | mBART-50, M2M100, NLLB  | start, language |
    """

    kind, auto_class = "an encoder-decoder", AutoModelForSeq2SeqLM
    implementations: ClassVar[Sequence[type[Any]]] = (TunedEncoded, GenericEncoded)
    options: ClassVar[set[str]] = {"source_prefix", "language_prefixes", "wait_k"}

    def __init__(
        self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, settings: Settings, max_length: int | None
    ) -> None:
        self._multilingual = hasattr(tokenizer, "set_src_lang_special_tokens")
        if self._multilingual:
            tokenizer = _with_languages(tokenizer, settings.source_lang, settings.target_lang)
        super().__init__(model, tokenizer, settings, max_length)
        pad, eos = self.vocabulary.pad, self.vocabulary.eos
        self._prompt_for = partial(_prompt, model.config, model.generation_config, eos=eos, pad=pad)
        self.prompt = self._prompt_for(tokenizer)
        if getattr(tokenizer, "separate_vocabs", False):  # some Marian models number the target's tokens apart
            pad = self.prompt[0]
        self.vocabulary = replace(self.vocabulary, pad=pad, max_length=self._decoder_length - len(self.prompt))
        codes = getattr(tokenizer, "supported_language_codes", [])  # of a Marian model for several targets
        if len(codes) > 1 and settings.target_lang and not settings.has_prefix:
            self.settings = replace(settings, language_prefixes={code.strip("<>"): f"{code} " for code in codes})

    @property
    def layout(self) -> dict[str, object]:
        return super().layout | {"source language or tokenizer": self.tokenizer("a")["input_ids"]}

    def forward_arguments(self, batch: Batch, place: int, output: Tensor) -> dict[str, Tensor]:
        source = batch.source.tokens[place, : batch.source.lengths[place]]
        return {"input_ids": source[None], "decoder_input_ids": torch.cat([batch.prompt[place], output])[None]}

    def _inputs(self, examples: Sequence[Example]) -> list[Tokenized]:
        places = grouped(((example.source_lang, example.target_lang), place) for place, example in enumerate(examples))
        rows: dict[int, Tokenized] = {}
        for languages, group in places.items():
            leads = [self._lead(examples[place]) for place in group]
            texts = [lead + examples[place].source for lead, place in zip(leads, group, strict=True)]
            with self._speaking(*languages) as prompt:
                sources = self.tokenizer(texts, verbose=False)["input_ids"]
                for place, lead, source in zip(group, leads, sources, strict=True):
                    sentence = self._sentence_in(source, lead) if self.settings.wait_k else range(0)
                    rows[place] = Tokenized(source, prompt, sentence=sentence)
        return [rows[place] for place in range(len(examples))]

    def _batch(self, examples: Sequence[Example], rows: Sequence[Tokenized]) -> Batch:
        batch = super()._batch(examples, rows)
        if self.settings.wait_k is not None:
            starts, lengths = torch.tensor([[row.sentence.start, len(row.sentence)] for row in rows]).T
            batch.wait_k = WaitK(self.settings.wait_k, starts, lengths)
        return batch

    def _lead(self, example: Example) -> str:
        """What stands before the source."""
        if not example.context:
            return self._prefix_of(example)
        [eos] = self._spell([self.vocabulary.eos])
        return "".join(text + eos for text in example.context) + self._prefix_of(example)

    def _sentence_in(self, source: list[int], lead: str) -> range:
        """The places of what follows the lead, up to the special tokens at the end."""
        special, alone = self.tokenizer(["", lead.rstrip()], verbose=False)["input_ids"]
        closing = len(special) - special.index(eos) if (eos := self.vocabulary.eos) in special else 0
        return range(len(commonprefix([alone[: len(alone) - closing], source])), len(source) - closing)  # noqa: RUF071

    @contextmanager
    def _speaking(self, source_lang: str | None, target_lang: str | None) -> Iterator[list[int]]:
        """Sets a multilingual tokenizer to another language pair for a while, and gives that pair's prompt."""
        usual = (self.tokenizer.src_lang, self.tokenizer.tgt_lang) if self._multilingual else None
        if usual is None or (wanted := (source_lang or usual[0], target_lang or usual[1])) == usual:
            yield self.prompt
            return
        _set_languages(self.tokenizer, *wanted)
        try:
            yield self._prompt_for(self.tokenizer)
        finally:
            _set_languages(self.tokenizer, *usual)


def _with_languages(
    tokenizer: PreTrainedTokenizerBase, source_lang: str | None, target_lang: str | None
) -> PreTrainedTokenizerBase:
    """A copy of a multilingual tokenizer, set to the language pair."""
    if tokenizer.tgt_lang is not None:  # it was saved for one pair; otherwise `src_lang` is only a default
        source_lang, target_lang = source_lang or tokenizer.src_lang, target_lang or tokenizer.tgt_lang
    tokenizer = deepcopy(tokenizer)
    _set_languages(tokenizer, source_lang, target_lang)
    return tokenizer


def _set_languages(tokenizer: PreTrainedTokenizerBase, source_lang: str | None, target_lang: str | None) -> None:
    known = getattr(tokenizer, "lang_code_to_id", None) or [t for t in tokenizer.get_added_vocab() if "_" in t]
    source_lang = model_language("source_lang", source_lang, list(known))
    target_lang = model_language("target_lang", target_lang, list(known))
    tokenizer.src_lang, tokenizer.tgt_lang = source_lang, target_lang


def _prompt(
    config: PreTrainedConfig, settings: GenerationConfig, tokenizer: PreTrainedTokenizerBase, eos: int, pad: int
) -> list[int]:
    special: list[int] = tokenizer(text_target="")["input_ids"]  # what the tokenizer puts around a target
    end = special.index(eos) if eos in special else len(special)
    before, after = special[:end], special[end + 1 :]
    if after and config.model_type in ("mbart", "plbart"):
        return after
    starts = (
        settings.decoder_start_token_id,
        getattr(config, "decoder_start_token_id", None),
        settings.bos_token_id,
    )
    start = next((token for token in starts if token is not None), pad)
    forced = [] if settings.forced_bos_token_id is None else [settings.forced_bos_token_id]
    return [start, *([token for token in before + after if token != start] or forced)]


class FSMTCodec(TextCodec):
    """For the WMT19 models, whose two languages each have a vocabulary.

    Its tokenizer reads even a `text_target` by the source's rules and numbers, so targets get one of their own.
    """

    kind, implementations = "an FSMT model", (FSMTEncoded,)
    options = TextCodec.options - {"wait_k"}  # its attention takes no mask for each step

    def __init__(
        self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, settings: Settings, max_length: int | None
    ) -> None:
        super().__init__(model, tokenizer, settings, max_length)
        self._for_targets = copy(self.tokenizer)
        if isinstance(targets := self._for_targets, FSMTTokenizer):
            targets.encoder = {piece: number for number, piece in targets.decoder.items()}
            targets.src_lang = targets.tgt_lang

    def unknown(self, characters: Sequence[str]) -> list[str]:
        return unknown_characters(self._for_targets, super().unknown(characters))

    def forward_arguments(self, batch: Batch, place: int, output: Tensor) -> dict[str, Any]:
        # With a cache, even an empty one, its decoder has no causal mask.
        return super().forward_arguments(batch, place, output) | {"use_cache": False}

    def _target_tokens(self, texts: list[str]) -> list[list[int]]:
        return list(self._for_targets(texts, add_special_tokens=False, verbose=False)["input_ids"])
