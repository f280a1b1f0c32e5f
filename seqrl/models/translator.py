"""A translator around a Hugging Face model and tokenizer that are already loaded."""

from collections.abc import Sequence
from pathlib import Path

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from seqrl.errors import require
from seqrl.exporting import config_to_save, save_model
from seqrl.hub import SAVED_SETTINGS
from seqrl.interfaces import Encoded, Translator
from seqrl.models.characters import unknown_characters
from seqrl.models.codec import Codec
from seqrl.models.selfcheck import Implementations
from seqrl.records import Batch, Example, Sequences, Vocabulary


class HFTranslator(Translator):
    """Wraps an encoder-decoder model, and changes neither it nor its tokenizer.

    Of the model's stored generation settings it takes only the tokens that start the decoder.

    Args:
        model: Any model that `AutoModelForSeq2SeqLM` loads.
        tokenizer: Its tokenizer.
        source_prefix: Text put before each source, such as "translate English to German: ".
        source_lang: The source's language code, which multilingual models need.
        target_lang: The target's language code. It also picks BLEU's tokenizer, for any model.
        max_length: The most tokens of a source or target. The default is the model's limit, or 1024 if it has none.
        tuned: Use seqrl's fast implementation of the architecture. False calls the model's own forward pass.
        gradient_checkpointing: Keep only each layer's input for the backward pass, which computes the rest again.
    """

    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        source_prefix: str | None = None,
        source_lang: str | None = None,
        target_lang: str | None = None,
        max_length: int | None = None,
        tuned: bool = True,
        gradient_checkpointing: bool = False,
    ) -> None:
        super().__init__()
        require(model.config.is_encoder_decoder, f"{type(model).__name__} is not an encoder-decoder model")
        saved = getattr(model.config, SAVED_SETTINGS, {})
        self.model = model
        self.source_lang = source_lang or saved.get("source_lang")
        self.target_lang = target_lang or saved.get("target_lang")
        prefix = saved.get("source_prefix", "") if source_prefix is None else source_prefix
        self.codec = Codec(model, tokenizer, prefix, self.source_lang, self.target_lang, max_length)
        self.max_length, self.gradient_checkpointing = self.codec.max_length, gradient_checkpointing
        self._implementations = Implementations(self.codec, tuned)
        self._implementations.choose(model)  # refuses a model that cannot be served

    @property
    def vocabulary(self) -> Vocabulary:
        return self.codec.vocabulary

    def collate(self, examples: Sequence[Example]) -> Batch:
        return self.codec.collate(self.with_languages(examples))

    def lengths(self, examples: Sequence[Example]) -> list[int]:
        return self.codec.lengths(examples)

    def unknown(self, characters: Sequence[str]) -> list[str]:
        return unknown_characters(self.codec.tokenizer, characters)

    def encode(self, batch: Batch, dropout: bool = False) -> Encoded:
        implementation = self._implementations.choose(self.model)
        return implementation(self.model, batch, self.codec.vocabulary, dropout, self.gradient_checkpointing)

    def detokenize(self, outputs: Sequences) -> list[list[str]]:
        return self.codec.detokenize(outputs)

    def save(self, folder: Path) -> None:
        """Write a plain Hugging Face folder, whose `generate` decodes as seqrl's greedy search does."""
        save_model(self.model, folder)
        self.save_settings(folder)

    def save_settings(self, folder: Path) -> None:
        self.codec.tokenizer.save_pretrained(folder)
        self.codec.generation_config().save_pretrained(folder)
        config = config_to_save(self.model)
        settings = {"source_lang": self.source_lang, "target_lang": self.target_lang}
        config.update({SAVED_SETTINGS: {"source_prefix": self.codec.source_prefix, **settings}})
        config.save_pretrained(folder)
