"""A translator around a Hugging Face model and tokenizer that are already loaded."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import torch
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from seqrl.core.encoded import Encoded
from seqrl.core.translator import Translator
from seqrl.core.vocabulary import Vocabulary
from seqrl.hf.loading import SAVED_SETTINGS, loading, prepare_kernels
from seqrl.hf.saving import config_to_save, savable, save_model
from seqrl.models.codecs import codec_for
from seqrl.models.selfcheck import Implementations
from seqrl.models.settings import Settings, entries_of, settings_for
from seqrl.models.tags import TAG_LAYERS, TaggedEncoded, TagLayers
from seqrl.models.tuned.encoded import Tuned
from seqrl.records import Batch, Example


class HFTranslator(Translator):
    """Wraps a model, and changes neither it nor its tokenizer, except that `tags` adds two layers.

    Of the model's stored generation settings it takes only the tokens that start the decoder, and Whisper's bans.

    Args:
        model: A text encoder-decoder, a causal language model, Whisper or Speech2Text, also in peft's LoRA wrapper.
        tokenizer: Its tokenizer or, for speech, its processor.
        source_prefix: Text put before each source, such as "translate English to German: ".
        max_length: The most tokens of a source or target. The default is the model's limit, or 1024 if it has none.
        tuned: Use seqrl's fast implementation of the architecture. False calls the model's own forward pass.
        gradient_checkpointing: Keep only each layer's input for the backward pass, which computes the rest again.
        prompt_glossary: A glossary file, whose terms in each sentence fill {terms} in the prompt.
        settings: The others of `Settings`, such as target_lang, prompt or protect.
    """

    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        source_prefix: str | None = None,
        *,
        max_length: int | None = None,
        tuned: bool = True,
        gradient_checkpointing: bool = False,
        prompt_glossary: str | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        model = savable(model)
        saved = getattr(model.config, SAVED_SETTINGS, {})
        given = Settings(source_prefix=source_prefix, prompt_glossary=None, **settings)
        languages = given.source_lang or saved.get("source_lang"), given.target_lang or saved.get("target_lang")
        self._given = replace(given, prompt_glossary=entries_of(prompt_glossary, *languages))
        codec = codec_for(model.config, type(model).__name__)
        chosen = settings_for(self._given, model.config, tokenizer, codec.hears)
        self.model, self.source_lang, self.target_lang = model, chosen.source_lang, chosen.target_lang
        self.codec = codec(model, tokenizer, replace(chosen, split_sentences=None), max_length)  # it gets sentences
        self._split_sentences = chosen.split_sentences
        self.max_length, self.hears, self.lookback = self.codec.max_length, self.codec.hears, self.codec.lookback
        self.gradient_checkpointing = gradient_checkpointing
        if chosen.tags and not hasattr(model, TAG_LAYERS):
            model.add_module(TAG_LAYERS, layers := TagLayers(model, len(chosen.tags)))
            if saved.get("tags"):
                with loading("tags of the model", name := str(model.name_or_path)):
                    layers.load_saved(name)
        self._implementations = Implementations(self.codec, tuned and not chosen.tags)  # tags work through hooks
        with torch.no_grad():
            self._implementations.choose(model)  # refuses a model that cannot be served

    @property
    def vocabulary(self) -> Vocabulary:
        return self.codec.vocabulary

    @property
    def is_tuned(self) -> bool:
        """Whether seqrl's own implementation runs the model, as it is now."""
        return issubclass(cast(type, self._implementations.choose(self.model)), Tuned)

    @property
    def layout(self) -> Mapping[str, object]:
        return self.codec.layout

    @property
    def splits_sentences(self) -> bool:
        return bool(self._split_sentences)

    def expect_catalogues(self) -> None:
        chosen = settings_for(self._given, self.model.config, None, self.hears, for_catalogues=True)
        self._split_sentences = chosen.split_sentences
        self.codec.settings = replace(self.codec.settings, protect=chosen.protect)

    def read(self, examples: Iterable[Example]) -> Iterator[Example]:
        return self.codec.read(examples)

    def as_seen(self, example: Example) -> Example:
        return self.codec.as_seen(example)[0]

    def batch_keys(self, examples: Sequence[Example]) -> Sequence[Hashable] | None:
        return self.codec.batch_keys(examples)

    def collate(self, examples: Sequence[Example]) -> Batch:
        return self.codec.collate(self.with_languages(examples))

    def lengths(self, examples: Sequence[Example]) -> list[int]:
        return self.codec.lengths(examples)

    def unknown(self, characters: Sequence[str]) -> list[str]:
        return self.codec.unknown(characters)

    def encode(self, batch: Batch, dropout: bool = False) -> Encoded:
        prepare_kernels(self.model)
        implementation = self._implementations.choose(self.model)
        encoded = implementation(self.model, batch, self.codec.vocabulary, dropout, self.gradient_checkpointing)
        return TaggedEncoded(encoded, self.model) if self.vocabulary.tags else encoded

    def save(self, folder: str | Path) -> None:
        """Write a plain Hugging Face folder, whose `generate` decodes as seqrl's greedy search does."""
        save_model(self.model, Path(folder))
        self.save_settings(Path(folder))

    def save_settings(self, folder: Path) -> None:
        self.codec.save(folder)
        settings = replace(self.codec.settings, split_sentences=self._split_sentences)
        config = config_to_save(self.model)
        config.update({SAVED_SETTINGS: settings.given()})
        config.save_pretrained(folder)
