"""What training and `translate` need from a model."""

from abc import abstractmethod
from copy import deepcopy
from pathlib import Path
from typing import Self

import torch

from seqrl.core.collator import Collator
from seqrl.core.encoded import Encoded
from seqrl.nn.casting import KeepsFrequencies
from seqrl.records import Batch


class Translator(KeepsFrequencies, Collator):
    """A model with its tokenizer: text to ids, ids to predictions, and ids back to text."""

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @abstractmethod
    def encode(self, batch: Batch, dropout: bool = False) -> Encoded:
        """Read the sources. `dropout` holds for all that follows from the result, whatever the module's mode is."""

    @abstractmethod
    def save(self, folder: str | Path) -> None:
        """Write a folder from which the model can be loaded again."""

    def save_settings(self, folder: Path) -> None:
        """Write all of that folder but the weights, if it is one Hugging Face model's. Checkpoints keep the files."""

    def expect_catalogues(self) -> None:
        """Take the defaults of a translation, since that is what the input's files ask for."""
        for part in self.modules():
            if isinstance(part, Translator) and part is not self:
                part.expect_catalogues()

    def frozen_copy(self) -> Self:
        """The translator as it is now. Weights that are not trained are shared, and take no more memory."""
        shared = {id(parameter): parameter for parameter in self.parameters() if not parameter.requires_grad}
        return deepcopy(self, shared).requires_grad_(False)
