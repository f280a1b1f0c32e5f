"""Which source tokens the decoder attends to while it writes given outputs."""

from torch import Tensor


def hard_alignment(
    attention: Tensor, source: Tensor, output: Tensor, eos: int, own_eos: int | None
) -> list[tuple[int, int]]:
    """(source, output) positions from attention [T, S] between tokens [S] and [T]. Neither side's EOS takes part."""
    best = attention.masked_fill(source == eos, -1).argmax(-1).tolist()
    return [(best[place], place) for place, token in enumerate(output.tolist()) if token not in (eos, own_eos)]
