"""Text to ids and back, in the layout that a model family expects."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from functools import partial

import torch
from transformers import GenerationConfig, PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

from seqrl.errors import InputError, require
from seqrl.records import Batch, Example, Sequences, Vocabulary

DEFAULT_MAX_LENGTH = 1024  # for models like T5, whose positions have no end

Row = tuple[list[int], list[int], list[int]]  # an example's source, prompt and target


class Codec:
    """One layout for training and decoding: the decoder is given a prompt, and predicts the text and the EOS.

    | Family                  | Prompt          |
    |-------------------------|-----------------|
    | T5, Marian              | start           |
    | BART                    | start, BOS      |
    | mBART                   | language        |
    | mBART-50, M2M100, NLLB  | start, language |
    """

    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        source_prefix: str,
        source_lang: str | None,
        target_lang: str | None,
        max_length: int | None,
    ) -> None:
        multilingual = hasattr(tokenizer, "set_src_lang_special_tokens")
        self.tokenizer = _with_languages(tokenizer, source_lang, target_lang) if multilingual else tokenizer
        self.source_prefix, self._multilingual = source_prefix, multilingual
        self.max_length = _max_length(model, max_length)
        eos = tokenizer.sep_token_id if tokenizer.eos_token_id is None else tokenizer.eos_token_id
        require(eos is not None, f"the tokenizer {tokenizer.name_or_path!r} has no end-of-sentence token")
        pad = eos if tokenizer.pad_token_id is None else tokenizer.pad_token_id
        self._prompt_for = partial(_prompt, model.config, model.generation_config, eos=eos, pad=pad)
        self.prompt, self._source_pad = self._prompt_for(self.tokenizer), pad
        if getattr(tokenizer, "separate_vocabs", False):  # some Marian models number the target's tokens apart
            pad = self.prompt[0]
        size = model.get_output_embeddings().weight.size(0)
        longest = self.max_length - len(self.prompt)
        self.vocabulary = Vocabulary(
            size, pad, eos, self._target_tokens, self._spell, tokenizer.unk_token_id, longest, self._write
        )

    def collate(self, examples: Sequence[Example]) -> Batch:
        rows = self._tokenize(examples)
        sources, prompts, targets = zip(*rows, strict=True)
        for example, row in zip(examples, rows, strict=True):
            if (length := _length(*row)) > self.max_length:
                raise InputError(f"{example.describe()} has {length} tokens, and max_length is {self.max_length}")
        pad = self.vocabulary.pad
        target_ids = Sequences.pad(targets, pad) if all(example.references for example in examples) else None
        return Batch(list(examples), Sequences.pad(sources, self._source_pad), torch.tensor(prompts), target_ids)

    def lengths(self, examples: Sequence[Example]) -> list[int]:
        return [_length(*row) for row in self._tokenize(examples)]

    def detokenize(self, outputs: Sequences) -> list[list[str]]:
        pairs = zip(outputs.tokens.flatten(0, 1).tolist(), outputs.lengths.flatten().tolist(), strict=True)
        texts = self._write([ids[:length] for ids, length in pairs])
        count = outputs.lengths.size(1)
        return [[text.strip() for text in texts[start : start + count]] for start in range(0, len(texts), count)]

    def generation_config(self) -> GenerationConfig:
        """The settings with which transformers' `generate` decodes greedily as seqrl does."""
        pad, eos = self.vocabulary.pad, self.vocabulary.eos
        return GenerationConfig(
            decoder_start_token_id=self.prompt[0],
            forced_bos_token_id=self.prompt[1] if len(self.prompt) > 1 else None,
            eos_token_id=eos,
            pad_token_id=pad,
            bad_words_ids=None if pad == eos else [[pad]],
            max_length=self.max_length,
        )

    def _tokenize(self, examples: Sequence[Example]) -> list[Row]:
        places: dict[tuple[str | None, str | None], list[int]] = {}
        for place, example in enumerate(examples):
            places.setdefault((example.source_lang, example.target_lang), []).append(place)
        rows: dict[int, Row] = {}
        for languages, group in places.items():
            own = [examples[place] for place in group]
            texts = [(self.source_prefix if e.source_prefix is None else e.source_prefix) + e.source for e in own]
            with self._speaking(*languages) as prompt:
                sources = self.tokenizer(texts, verbose=False)["input_ids"]
            targets = self._target_tokens([example.references[0] if example.references else "" for example in own])
            for place, source, target in zip(group, sources, targets, strict=True):
                rows[place] = source, prompt, [*target, self.vocabulary.eos]
        return [rows[place] for place in range(len(examples))]

    @contextmanager
    def _speaking(self, source_lang: str | None, target_lang: str | None) -> Iterator[list[int]]:
        """Sets a multilingual tokenizer to another language pair for a while, and gives that pair's prompt."""
        own = (self.tokenizer.src_lang, self.tokenizer.tgt_lang) if self._multilingual else None
        if own is None or (wanted := (source_lang or own[0], target_lang or own[1])) == own:
            yield self.prompt
            return
        _set_languages(self.tokenizer, *wanted)
        try:
            yield self._prompt_for(self.tokenizer)
        finally:
            _set_languages(self.tokenizer, *own)

    def _target_tokens(self, texts: list[str]) -> list[list[int]]:
        return list(self.tokenizer(text_target=texts, add_special_tokens=False, verbose=False)["input_ids"])

    def _write(self, rows: list[list[int]]) -> list[str]:
        return list(self.tokenizer.batch_decode(rows, skip_special_tokens=True))

    def _spell(self, tokens: list[int]) -> list[str]:
        return list(self.tokenizer.convert_ids_to_tokens(tokens))


def _length(source: list[int], prompt: list[int], target: list[int]) -> int:
    return max(len(source), len(prompt) + len(target))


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
    for option, code in (("source_lang", source_lang), ("target_lang", target_lang)):
        if code not in known:
            similar = [other for other in known if other.startswith((code or "en")[:2].lower())] or list(known)
            raise InputError(f"{option} must be one of the model's languages, such as {similar[0]!r}, not {code!r}")
    tokenizer.src_lang, tokenizer.tgt_lang = source_lang, target_lang


def _prompt(
    config: PreTrainedConfig, settings: GenerationConfig, tokenizer: PreTrainedTokenizerBase, eos: int, pad: int
) -> list[int]:
    special: list[int] = tokenizer(text_target="")["input_ids"]  # what the tokenizer puts around a target
    end = special.index(eos) if eos in special else len(special)
    before, after = special[:end], special[end + 1 :]
    if after and config.model_type == "mbart":
        return after
    starts = (
        settings.decoder_start_token_id,
        getattr(config, "decoder_start_token_id", None),
        settings.bos_token_id,
    )
    start = next((token for token in starts if token is not None), pad)
    forced = [] if settings.forced_bos_token_id is None else [settings.forced_bos_token_id]
    return [start, *([token for token in before + after if token != start] or forced)]


def _max_length(model: PreTrainedModel, wanted: int | None) -> int:
    positions: int | None = getattr(model.config, "max_position_embeddings", None)
    if wanted is None:
        return positions or DEFAULT_MAX_LENGTH
    require(wanted >= 4, f"max_length must be at least 4, not {wanted}")
    require(positions is None or wanted <= positions, f"max_length is {wanted}, but the model takes {positions} tokens")
    return wanted
