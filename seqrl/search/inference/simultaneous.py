"""Translating while the source is still arriving."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

import torch

from seqrl.core.translator import Translator
from seqrl.errors import require
from seqrl.records import Example
from seqrl.search.policy import policy_of
from seqrl.search.searcher import Searcher

_UNFINISHED_WORD = re.compile(r"\s*\S*\Z")


@torch.no_grad()
def translate_stream(translator: Translator, searcher: Searcher, pieces: Iterable[str]) -> Iterator[str]:
    """The translation so far of one sentence, after each piece of it and once more at its end. It only ever grows.

    The translator needs `wait_k`. A word counts as read once a space follows it. Greedy search writes what `translate`
    does, and a beam commits to its best continuation after each piece.
    """
    require(not isinstance(pieces, str), "translate_stream takes the pieces of a source, not one string")
    require(translator.layout.get("wait_k") is not None, "translate_stream needs a translator with wait_k")
    written: list[int] = []
    source = text = ""
    for piece, is_whole in _with_end(pieces):
        source += piece
        read = source if is_whole else _UNFINISHED_WORD.sub("", source)
        if read.strip():
            batch = translator.collate([Example(read, prefix=written)]).to(translator.device)
            assert batch.wait_k is not None
            steps = int(batch.wait_k.lengths) - batch.wait_k.k + 1  # those that see nothing beyond what was read
            if is_whole or steps > len(written):
                policy = policy_of(translator.encode(batch))
                found = policy.search(searcher if is_whole else replace(searcher, max_steps=steps)).columns(slice(1))
                # An EOS is chosen anew each time, because a minimum length can grow with the source.
                length = int(found.lengths) - int(found.finished)
                written = policy.written(found).tokens[0, 0, :length].tolist()
                [[text]] = policy.texts(found, searcher)
        yield text if is_whole else text.rstrip("\ufffd")  # a character may take several tokens


def _with_end(pieces: Iterable[str]) -> Iterator[tuple[str, bool]]:
    yield from ((piece, False) for piece in pieces)
    yield "", True
