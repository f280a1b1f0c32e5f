"""The learned metric: pretraining an encoder, fitting it, and auditing any reward."""

from seqrl.evaluator.audit import Finding, audit
from seqrl.evaluator.encoder import EncoderOptions

__all__ = ["EncoderOptions", "Finding", "audit"]
