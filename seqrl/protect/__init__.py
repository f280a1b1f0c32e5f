"""Takes placeholders, tags and the like out of a source, and puts them back into its translation. It needs no torch."""

from seqrl.protect.putting_back import put_back
from seqrl.protect.taking_out import take_out

__all__ = ["put_back", "take_out"]
