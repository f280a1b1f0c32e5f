"""The layout of FSMT, the WMT19 models, whose two languages each have a vocabulary."""

from collections.abc import Sequence
from copy import copy
from typing import Any

from torch import Tensor
from transformers import FSMTTokenizer, PreTrainedModel, PreTrainedTokenizerBase

from seqrl.models.codecs.text import TextCodec
from seqrl.models.generic.seq2seq import FSMTEncoded
from seqrl.models.settings import Settings
from seqrl.protect.characters import unknown_characters
from seqrl.records import Batch


class FSMTCodec(TextCodec):
    """Its tokenizer reads even a `text_target` by the source's rules and numbers, so targets get one of their own."""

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
