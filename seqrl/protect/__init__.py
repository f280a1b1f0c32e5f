"""Takes placeholders, tags and the like out of a source, and puts them back into its translation. It needs no torch."""

from seqrl.protect.characters import decode
from seqrl.protect.deploying import translate_with
from seqrl.protect.putting_back import put_back
from seqrl.protect.taking_out import take_out

__all__ = ["decode", "put_back", "take_out", "translate_with"]
