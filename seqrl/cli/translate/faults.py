"""What `translate` loses in some lines, gathered over the whole input so that each kind is warned of once."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from seqrl.core.translator import Translator
from seqrl.core.vocabulary import Obstacle, describe_obstacles
from seqrl.data.lost_text import Lines, LostText
from seqrl.records import Example
from seqrl.rewards import Reward
from seqrl.rewards.lexical.terms import NO_TERMS, TermAccuracy
from seqrl.rewards.neural.unread import UnreadByRewards
from seqrl.search import Translation
from seqrl.search.strategies.forms import unwritable_forms

log = logging.getLogger(__name__)


class Faults:
    """`reader` and `translator` differ only in a two-phase search. `rewards` choose among the candidates."""

    def __init__(self, reader: Translator, translator: Translator, rewards: Sequence[Reward]) -> None:
        self._in_sources = LostText(reader)
        self._in_transcripts = None if reader is translator else LostText(translator)
        self._unread = UnreadByRewards(rewards)
        self._translator = translator
        self._cut, self._gaps, self._with_other_forms = Lines(), Lines(), Lines()
        self._obstacles: dict[str, Obstacle] = {}
        self._termless = [part for reward in rewards for part in reward.parts() if isinstance(part, TermAccuracy)]
        self._has_sources = False

    def watch(self, lines: Sequence[Example], as_read: Sequence[Example], outputs: Sequence[Translation]) -> None:
        """`as_read` has the lines without what is hidden from the reader."""
        explained = self._in_sources.watch(as_read)  # a gap in these lines needs no second warning
        self._unread.watch(lines, [output.text for output in outputs])
        pairs = list(zip(lines, outputs, strict=True))
        if self._in_transcripts is not None:
            self._in_transcripts.watch([replace(e, source=one.transcript or "", references=[]) for e, one in pairs])
        self._has_sources |= any(line.source for line in lines)
        self._termless = [one for one in self._termless if not any(one.glossary.terms_in(e.source) for e in lines)]
        for line, output in pairs:
            if line.constraints and (obstacles := unwritable_forms(line, self._translator.vocabulary_for(line))):
                self._with_other_forms.add(line)
                self._obstacles |= obstacles
            if not output.finished:
                self._cut.add(line)
            if output.gap and line.id not in explained:
                self._gaps.add(line)

    def warn(self) -> None:
        """Of what has been watched since the last call."""
        self._in_sources.warn("The input")
        if self._in_transcripts is not None:
            self._in_transcripts.warn("The first phase's output")
        self._unread.warn("The input or its translation")
        if self._gaps:
            log.warning(
                "The translation of %s has a gap: the model wrote <unk>, left out all words, or cannot read the "
                "source's script. To teach it the characters that it lacks, run seqrl fit on text that has them.",
                self._gaps,
            )
        if self._cut:
            log.warning("The translation of %s was cut at the length limit. Raise --search.max_len_b.", self._cut)
        if self._with_other_forms:
            why = describe_obstacles(self._obstacles)
            log.warning("Constraints of %s are met by their other forms, because %s", self._with_other_forms, why)
        while self._termless and self._has_sources:
            log.warning("%s", NO_TERMS.format(self._termless.pop().name))
        self._cut, self._gaps, self._with_other_forms, self._obstacles = Lines(), Lines(), Lines(), {}
