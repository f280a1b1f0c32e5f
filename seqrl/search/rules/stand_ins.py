"""The rule of `protect`, which every search of a batch with stand-ins follows."""

from os.path import commonprefix

import torch
from torch import Tensor

from seqrl.core.encoded import Context, Encoded
from seqrl.core.vocabulary import Vocabulary
from seqrl.protect.putting_back import placed
from seqrl.protect.taking_out import STAND_IN, Protected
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
