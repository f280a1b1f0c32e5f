"""Hugging Face models as translators."""

from seqrl.core.translator import Translator
from seqrl.models.auto import AutoTranslator, LoRA
from seqrl.models.mixtures import Ensemble, Fusion
from seqrl.models.translator import HFTranslator
from seqrl.models.two_pass import TwoPass
from seqrl.models.wrappers import PerPair

__all__ = ["AutoTranslator", "Ensemble", "Fusion", "HFTranslator", "LoRA", "PerPair", "Translator", "TwoPass"]
