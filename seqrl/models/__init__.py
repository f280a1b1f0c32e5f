"""Hugging Face models as translators."""

from seqrl.core.translator import Translator
from seqrl.models.auto import AutoTranslator
from seqrl.models.lora import LoRA
from seqrl.models.translator import HFTranslator
from seqrl.models.two_pass.translator import TwoPass
from seqrl.models.wrappers.mixtures import Ensemble, Fusion
from seqrl.models.wrappers.per_pair import PerPair

__all__ = ["AutoTranslator", "Ensemble", "Fusion", "HFTranslator", "LoRA", "PerPair", "Translator", "TwoPass"]
