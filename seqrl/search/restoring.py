"""The outputs' text as the user gets it: with the spans that `protect` has taken out of their sources."""

from collections.abc import Sequence
from itertools import accumulate

from torch import Tensor

from seqrl.core.encoded import Encoded
from seqrl.protect.putting_back import Alignment, placed, put_back
from seqrl.protect.taking_out import Protected, has_words, size
from seqrl.records import Sequences


def needs_alignment(encoded: Encoded, texts: Sequence[Sequence[str]]) -> bool:
    """Whether the model has left a span out, and its attention can say where that belongs."""
    rows = zip(encoded.batch.protected or (), texts, strict=False)
    pairs = ((source, text) for source, row in rows if source.has_words for text in row)
    is_open = (len(placed(text, source)) < len(source.slots) for source, text in pairs)
    return encoded.batch.room is None and any(is_open)  # a decoder-only model has `room`, and no attention to a source


def restored(
    encoded: Encoded, outputs: Sequences, texts: list[list[str]], attention: Tensor | None = None
) -> list[list[str]]:
    """[B][K] from the texts of outputs [B, K, T], and any attention [B, K, T, S]."""
    if (sources := encoded.batch.protected) is None:
        return texts

    def alignment(b: int, k: int) -> Alignment:
        if attention is None:
            return ()
        source = encoded.batch.source
        read, written = source.tokens[b, : source.lengths[b]], outputs.tokens[b, k, : outputs.lengths[b, k]]
        return _alignment(sources[b], _sizes(encoded, read), _sizes(encoded, written), attention[b, k])

    return [[put_back(text, sources[b], alignment(b, k)) for k, text in enumerate(row)] for b, row in enumerate(texts)]


def has_gap(encoded: Encoded, place: int, tokens: list[int]) -> bool:
    """Whether an output lacks a character that the model cannot write, or all the words around its source's spans."""
    vocabulary = encoded.vocabulary
    if encoded.batch.protected and (source := encoded.batch.protected[place]).slots:
        if source.is_foreign or not source.has_words:  # the latter is copied, whatever the model writes
            return source.is_foreign
        if not has_words(vocabulary.texts([tokens])[0]):
            return True
    return vocabulary.has_gap is not None and vocabulary.has_gap(tokens)


def _sizes(encoded: Encoded, tokens: Tensor) -> list[int]:
    """The characters of each token."""
    return list(map(size, encoded.vocabulary.texts(tokens[:, None].tolist()))) if len(tokens) else []


def _alignment(source: Protected, read: list[int], written: list[int], attention: Tensor) -> Alignment:
    """The tokens' sizes give their places. A prefix and a context lie before the source's start, and do not count."""
    length = max(1, size(source.text))
    places = [(end - span / 2 - sum(read) + length) / length for end, span in zip(accumulate(read), read, strict=True)]
    inside = [number for number, place in enumerate(places) if read[number] and place > 0]
    if not (inside and any(written)):
        return ()
    best = attention[: len(written), inside].argmax(-1).tolist()
    tokens = zip(accumulate(written), written, best, strict=True)
    return [((end - span / 2) / sum(written), places[inside[number]]) for end, span, number in tokens if span]
