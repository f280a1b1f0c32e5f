"""Hugging Face models as translators."""

from seqrl.interfaces import Translator
from seqrl.models.auto import AutoTranslator
from seqrl.models.lora import LoRA
from seqrl.models.mixtures import Ensemble, Fusion
from seqrl.models.per_pair import PerPair
from seqrl.models.translator import HFTranslator

__all__ = ["AutoTranslator", "Ensemble", "Fusion", "HFTranslator", "LoRA", "PerPair", "Translator"]
