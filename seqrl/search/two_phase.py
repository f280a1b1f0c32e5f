"""Two searches in a row, in which the first one's results compete inside the second one's beam."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from seqrl.core.encoded import Chunk, Encoded, Prefixes, Step, Stepper
from seqrl.core.translator import Translator
from seqrl.errors import require
from seqrl.records import Batch, Example
from seqrl.search.options import Searcher
from seqrl.search.policy import policy_of
from seqrl.search.strategies.forms import check_constraints
from seqrl.search.translations import Translation, as_examples, batches_by_length, describe_outputs, translate_nbest


class TwoPhase:
    """The first translator's transcripts each start one row of the second's beam, with their normalised score.

    The two have their own vocabularies, and only text passes between them.

    Args:
        first: From sources to transcripts, such as a speech model.
        first_searcher: All its hypotheses go on.
        second: From transcripts to translations.
        second_searcher: Its beam is at least as wide as that. It divides a total by the translation's length alone.
    """

    def __init__(
        self, first: Translator, first_searcher: Searcher, second: Translator, second_searcher: Searcher
    ) -> None:
        count = first_searcher.strategy.groups * first_searcher.strategy.width
        require(
            count <= second_searcher.strategy.width and (count == 1 or second_searcher.strategy.expands_every_start),
            f"the first search gives {count} transcripts, so the second needs a plain beam at least as wide",
        )
        for searcher in (first_searcher, second_searcher):
            require(not searcher.score_reference, "two-phase search cannot be combined with score_reference")
        require(
            second_searcher.use_cache and not (second_searcher.print_alignment or second_searcher.retain_dropout),
            "the second phase needs use_cache, and takes neither print_alignment nor retain_dropout",
        )
        require(not second.hears and second.lookback is None, "the second phase reads text, and takes no context")
        self.first, self.second = first, second
        self._first_searcher, self._second_searcher = replace(first_searcher, nbest=count), second_searcher

    @torch.no_grad()
    def __call__(
        self,
        examples: Sequence[Example | str],
        batch_size: int = 64,
        progress: Callable[[int], object] | None = None,
    ) -> list[list[Translation]]:
        """As `translate_nbest`. An example's prefix, constraints and target language are for the second phase."""
        corpus = as_examples(examples)
        sources = [
            Example(
                e.source, id=e.id, origin=e.origin, source_lang=e.source_lang, document=e.document, context=e.context
            )
            for e in corpus
        ]
        # Without the first phase's language, which the second model may spell in another way.
        corpus = list(self.second.read(replace(e, references=[], source_lang=None, context=None) for e in corpus))
        check_constraints(corpus, self.second)
        transcripts = translate_nbest(self.first, self._first_searcher, sources, batch_size)
        results = [[Translation("", finished=True, transcript="")] for _ in corpus]
        for places in batches_by_length(self.second, corpus, batch_size):
            lists = self._translate([corpus[n] for n in places], [transcripts[n] for n in places], places)
            for place, nbest in zip(places, lists, strict=True):
                results[place] = nbest
            if progress is not None:
                progress(len(places))
        return results

    def _translate(
        self, examples: list[Example], transcripts: list[list[Translation]], places: list[int]
    ) -> list[list[Translation]]:
        second, searcher, count = self.second, self._second_searcher, self._first_searcher.nbest
        # A short list is filled with rows that have no chance.
        rows = [[*row, *[replace(row[0], score=-torch.inf)] * (count - len(row))] for row in transcripts]
        pairs = list(zip(examples, rows, strict=True))
        every = second.collate([replace(example, source=heard.text) for example, row in pairs for heard in row])
        best = second.collate([replace(example, source=row[0].text) for example, row in pairs])
        encoded = second.encode(every.to(second.device))
        batch = replace(best, places=places, wait_k=None).to(second.device)
        policy = type(policy_of(encoded))(Competing(encoded, batch, searcher.strategy.width))
        starts = torch.tensor([[heard.score for heard in row] for row in rows], device=second.device)
        outputs = policy.search(searcher, starts=starts).columns(slice(searcher.nbest))
        lists = zip(describe_outputs(policy, searcher, outputs), outputs.origins.tolist(), rows, strict=True)
        return [
            [replace(output, transcript=row[origin].text) for output, origin in zip(nbest, origins, strict=False)]
            for nbest, origins, row in lists
        ]


class Competing(Encoded):
    """B * k sources that a search takes for B, with k starts each. Rules and length limits go by `batch`."""

    def __init__(self, every: Encoded, batch: Batch, width: int) -> None:
        """`width` is the strategy's."""
        self._every, self._count, self._width = every, len(every.batch.prompt) // len(batch), width
        self.vocabulary, self.gives_scores = every.vocabulary, every.gives_scores
        room = every.batch.room
        self.batch = replace(batch, room=None if room is None else room.view(len(batch), -1).amin(1))

    def start(self, rows_per_source: int, temperatures: Tensor | None = None, attention: bool = False) -> Stepper:
        temperatures = None if temperatures is None else temperatures.repeat_interleave(self._count)
        rows = rows_per_source if self._count == 1 else self._width  # one of several starts stays within its group
        return _OwnPrompts(self._every.start(rows, temperatures, attention), self._every.batch.prompt)

    def force(self, prefixes: Prefixes, temperatures: Tensor | None = None) -> Callable[[Chunk], Tensor]:
        raise TypeError("an output's probability depends on its start, so each phase is trained on its own")


class _OwnPrompts(Stepper):
    """A search knows one prompt for each source, but a decoder-only model's last token may differ between starts."""

    def __init__(self, stepper: Stepper, prompts: Tensor) -> None:
        self._stepper, self._prompts, self._has_begun = stepper, prompts, False

    def advance(self, tokens: Tensor, parents: Tensor) -> Step:
        if not self._has_begun:
            tokens, self._has_begun = self._prompts[parents, -1], True
        return self._stepper.advance(tokens, parents)
