"""`protect` in a search: the rule for its stand-ins, and the outputs' text with the spans put back."""

from collections.abc import Sequence
from itertools import accumulate
from os.path import commonprefix

import torch
from torch import Tensor

from seqrl.core.encoded import Context, Encoded
from seqrl.core.vocabulary import Vocabulary
from seqrl.protect.putting_back import Alignment, placed, put_back
from seqrl.protect.taking_out import STAND_IN, Protected, has_words, size
from seqrl.records import Sequences
from seqrl.search.rules.base import Rule, lower


class StandIns(Rule):
    """Bans a stand-in's last token where it would come twice, tangle tags, or break an order that must hold.

    It never forces one, which would make the model write filler. `put_back` places those that are left out.
    """

    needs_log_probs = False

    def prepare(self, encoded: Encoded, limits: Tensor) -> None:
        self._sources = encoded.batch.protected or []
        # Not a count's numeral, whose token may be part of another number or stand-in.
        words = dict.fromkeys(s.stand_in for source in self._sources for s in source.slots if STAND_IN in s.stand_in)
        self._spellings = [(word, row) for word in words for row in _spellings(word, encoded.vocabulary) if row]
        width = max((len(row) for _, row in self._spellings), default=1)
        leads = [[-1] * (width - len(row) + 1) + list(row[:-1]) for _, row in self._spellings]
        self._leads = limits.new_tensor(leads).view(-1, width)  # the tokens before each spelling's last

    def __call__(self, scores: Tensor, context: Context) -> Tensor:
        last = context.outputs.last(self._leads.size(1))[:, None]
        is_due = ((last == self._leads) | (self._leads < 0)).all(-1) & context.alive[:, None]  # [N, spellings]
        if not len(rows := is_due.any(-1).nonzero()[:, 0]):
            return scores
        tokens, lengths = context.outputs.tokens[rows].tolist(), context.outputs.lengths[rows].tolist()
        texts = context.vocabulary.texts([row[:length] for row, length in zip(tokens, lengths, strict=True)])
        barred = [_barred(text, self._sources[b]) for text, b in zip(texts, context.source[rows].tolist(), strict=True)]
        is_barred = torch.zeros_like(is_due)
        is_barred[rows] = is_due.new_tensor([[word in words for word, _ in self._spellings] for words in barred])
        lower(scores, rows.new_tensor([row[-1] for _, row in self._spellings]).expand_as(is_due), is_due & is_barred)
        return scores


def _barred(text: str, source: Protected) -> set[str]:
    order = placed(text, source)
    return {slot.stand_in for number, slot in enumerate(source.slots) if not source.allows([*order, number])}


def _spellings(word: str, vocabulary: Vocabulary) -> set[tuple[int, ...]]:
    """Its tokens at the start, after a space and after punctuation."""
    leads = ["", "a ", "a ("]
    before, whole = (vocabulary.tokenize([lead + end for lead in leads]) for end in ("", word))
    return {tuple(row[len(commonprefix([lead, row])) :]) for lead, row in zip(before, whole, strict=True)}  # noqa: RUF071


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
