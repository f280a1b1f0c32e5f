"""The further search: for a line that fails a requirement, an output that passes and says the same.

It goes in rounds: first plain edits, then ever wider beams, which `steering.py` leads. Each round makes offers for the
sentences at fault. `meaning.py` refuses those that say something else, and the line chooses among the rest.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, product
from statistics import fmean
from typing import Any

from sacrebleu import sentence_chrf

from seqrl.core.translator import Translator
from seqrl.data.words import with_other_articles
from seqrl.errors import require
from seqrl.protect.sentences import has_choice
from seqrl.records import Example
from seqrl.requirements.meaning import keeps_content, keeps_facts, only_resizes, outside_advice
from seqrl.requirements.requirement import Requirements
from seqrl.requirements.steering import Steering, plain_edits, steered
from seqrl.rewards import Advice, Length
from seqrl.search import Searcher, Translation, translate_nbest
from seqrl.search.sentences import Split, needs_whole_lines
from seqrl.search.strategies.lexical import LexicalBeam
from seqrl.search.translations import NBest, joined, token_scores

FIRST_BEAM, WIDEST_BEAM = 4, 8  # each beam is twice as wide as the last
PULL = 1.5  # times the root of a beam's width is added to the log-probability of a word that a guard wants
SHORTLIST, EDITS = 4, 12  # of a beam's outputs, and of a line's first offers, are scored without the steering
SWAP_FALL = 5.0  # nats that each swapped word may cost a reference. A broken agreement mostly costs over 6.
LIKENESS = 3.0  # what being like the first output is worth, beside a token's mean log-probability


class Repair:
    """`searcher` is the first search, whose rules still hold. `rows` are decoded at once."""

    def __init__(
        self, requirements: Requirements, searcher: Searcher, widest_beam: int = WIDEST_BEAM, rows: int = 256
    ) -> None:
        require(widest_beam >= 1, f"widest_beam must be at least 1, not {widest_beam}")
        self._requirements, self._rows = requirements, rows
        self._widths = sorted({min(FIRST_BEAM * 2**step, widest_beam) for step in range(widest_beam.bit_length())})
        # Advice that cannot be followed for one source must not stop the others.
        self._searcher = replace(searcher, temperature=1.0, retain_dropout=False, insists=False)

    def lines(
        self, translator: Translator, splits: Sequence[Split], earlier: Sequence[Sequence[NBest]]
    ) -> list[Translation | None]:
        """For each line to translate, an output that misses fewer requirements and keeps its meaning, or None.

        `earlier` has the first search's outputs for each sentence.
        """
        lines = self._judged(splits, [[outputs[0] for outputs in by_sentence] for by_sentence in earlier])
        offers = {
            sentence: [*by_sentence[sentence.place][1:], *sentence.vary_articles()]
            for line, by_sentence in zip(lines, earlier, strict=True)
            for sentence in line.at_fault
        }
        self._consider(translator, offers, EDITS)
        return self._search(translator, lines, follows=False)

    def __call__(
        self, translator: Translator, examples: Sequence[Example], firsts: NBest, are_references: bool = False
    ) -> list[Translation | None]:
        """As `lines`, for the whole texts of training. A reference is followed even where the model would differ."""
        splits = list(map(Split.whole, examples))
        if not are_references:
            return self.lines(translator, splits, [[[first]] for first in firsts])
        # A search that follows a reference may still lose its rare words, so first a word simply takes another's place.
        lines = self._judged(splits, [[first] for first in firsts])
        self._consider(translator, {s: s.vary_articles() for line in lines for s in line.at_fault}, EDITS, swaps=True)
        return self._search(translator, lines, follows=True)

    def _judged(self, splits: Sequence[Split], firsts: Sequence[NBest]) -> list["_Line"]:
        prepare_lines(self._requirements, zip(splits, firsts, strict=True))
        return [_Line(self._requirements, *pair) for pair in zip(splits, firsts, strict=True)]

    def _search(self, translator: Translator, lines: Sequence["_Line"], follows: bool) -> list[Translation | None]:
        for width in self._widths:
            due = [sentence for line in lines for sentence in line.at_fault if width in self._widths_for(sentence)]
            rules = [*self._searcher.rules, Steering(PULL * width**0.5)]
            searcher = replace(self._searcher, strategy=LexicalBeam(width), nbest=width, rules=rules)
            led = [steered(translator, s.example, s.first.text, s.advice, s.avoid, follows) for s in due]
            outputs = translate_nbest(translator, searcher, led, max(1, self._rows // width))
            self._consider(translator, dict(zip(due, outputs, strict=True)), SHORTLIST)
        return [None if line.chosen is line.firsts else joined(line.split, line.chosen) for line in lines]

    def _widths_for(self, sentence: "_Sentence") -> list[int]:
        """A steered sentence skips the widest beam, which adds little at a high cost. Others skip the narrowest."""
        return (self._widths[:-1] if sentence.advice else self._widths[1:]) or self._widths

    def _consider(
        self, translator: Translator, offers: Mapping["_Sentence", NBest], most: int, swaps: bool = False
    ) -> None:
        """The plain model scores the `most` promising offers for each sentence, and then their lines choose anew."""
        shortlists = {s: s.shortlist(list(self._edited(translator, s, offers[s], swaps)))[:most] for s in offers}
        shortlists = {sentence: [sentence.first, *outputs] for sentence, outputs in shortlists.items() if outputs}
        examples = [replace(s.example, references=[o.text for o in shortlists[s]], constraints=()) for s in shortlists]
        scored = token_scores(translator, examples, max(1, self._rows // SHORTLIST**2))
        for (sentence, outputs), by_text in zip(shortlists.items(), scored, strict=True):
            # A text that the model cannot be given keeps the scores of its search.
            first_scores, *others = (by_text.get(output.text, output.token_scores) or [0.0] for output in outputs)
            most_fall = SWAP_FALL * max(1, len(_forbidden(sentence.advice)))
            for output, scores in zip(outputs[1:], others, strict=True):
                if not swaps or sum(first_scores) - sum(scores) <= most_fall:
                    sentence.weigh(output, scores, first_scores)
        for line in dict.fromkeys(sentence.line for sentence in offers):
            line.choose()

    def _edited(
        self, translator: Translator, sentence: "_Sentence", offers: NBest, swaps: bool
    ) -> Iterator[Translation]:
        """The first output and each offer, or what a plain edit makes of it. Notes what the next search must avoid."""
        vocabulary = translator.vocabulary_for(sentence.example)
        may_edit = vocabulary.only_text and not needs_whole_lines(self._searcher)  # which prescribes the output
        for output in (sentence.first, *offers):
            advice = self._requirements.advice(sentence.example, output.text)
            sentence.avoid += _forbidden(advice)
            texts = plain_edits(vocabulary, output.text, advice, swaps) if may_edit and output.finished else []
            yield from [replace(output, text=text, tokens=[], token_scores=[]) for text in texts] or [output]


class _Line:
    """A rule may concern a whole line, as a length does, so the joined text decides among its sentences' outputs."""

    def __init__(self, requirements: Requirements, split: Split, firsts: NBest) -> None:
        self.requirements, self.split = requirements, split
        self.firsts = self.chosen = list(firsts)
        whole, credits = joined(split, firsts), line_credits(requirements, split, firsts)
        missed = {number: rule.guard for number, rule in enumerate(requirements) if credits[number] < 1}
        self.misses_only_length = whole.finished and all(isinstance(guard, Length) for guard in missed.values())

        forbidden = _forbidden(requirements.advice(split.line, whole.text)) if split.parts[1:] else []
        sentences, faulty = [], []
        for place, (example, first) in enumerate(zip(split.sentences, firsts, strict=True)):
            inherited = [phrase for phrase in forbidden if phrase in first.text]  # by a rule on the whole line
            advice = requirements.advice(example, first.text) + ([Advice(avoid=inherited)] if inherited else [])
            sentences.append(_Sentence(self, place, example, first, advice, _forbidden(advice)))
            [credits] = requirements.credits(example, [first.text], [first.finished])
            if inherited or any(credits[number] < 1 for number in missed):
                faulty.append(sentences[-1])
        self._sentences = faulty or sentences  # where none fails alone, any may help

    @property
    def at_fault(self) -> list["_Sentence"]:
        """The sentences to search again, for as long as the line fails."""
        return self._sentences if self.passed(self.chosen) < len(self.requirements) else []

    def choose(self) -> None:
        """One pass over the sentences comes as near as it can, and one undoes the changes that were not needed.

        That works because `max` keeps the first of equals, and a sentence's first output is its first option.
        """
        chosen = self.firsts
        measures: list[Callable[[NBest], Any]] = [self.nearness, self.passed]
        for measure, sentence in product(measures, self._sentences):
            choices = [sentence.put(option, chosen) for option in sentence.options]
            prepare_lines(self.requirements, [(self.split, choice) for choice in choices])
            chosen = max(choices, key=measure)
        self.chosen = max(self.chosen, chosen, key=self.passed)

    def passed(self, choice: NBest) -> int:
        """How many requirements the line meets with these outputs for its sentences."""
        return line_credits(self.requirements, self.split, choice).count(1)

    def nearness(self, choice: NBest) -> tuple[float, int]:
        advice = self.requirements.advice(self.split.line, joined(self.split, choice).text)
        return sum(line_credits(self.requirements, self.split, choice)), -len(_forbidden(advice))


@dataclass(eq=False)
class _Sentence:
    line: _Line
    place: int
    example: Example
    first: Translation
    advice: list[Advice]  # on the first output
    avoid: list[str]  # it adds up, since the next choice may be forbidden too
    variants: NBest = ()  # the first output with other articles, which says the same
    merits: dict[str, tuple[float, Translation]] = field(default_factory=dict)  # of the outputs that keep its meaning

    @property
    def options(self) -> list[Translation]:
        """From the most preferred."""
        return [self.first, *(output for _, output in sorted(self.merits.values(), key=lambda pair: -pair[0]))]

    def put(self, output: Translation, choice: NBest) -> list[Translation]:
        """A choice of outputs for the line, with this one for this sentence."""
        return [*choice[: self.place], output, *choice[self.place + 1 :]]

    def vary_articles(self) -> NBest:
        """Before a word to replace. A search picks the article before it knows the noun, but a score knows both."""
        spans = [span for part in self.advice if part.spare_words for span in part.avoided_spans(self.first.text)]
        # A forbidden phrase may have the article in it, and then ends with the noun.
        texts = dict.fromkeys(text for place in chain(*spans) for text in with_other_articles(self.first.text, place))
        self.variants = [replace(self.first, text=text) for text in texts]
        return self.variants

    def shortlist(self, offers: NBest) -> list[Translation]:
        """The new ones that bring the line nearer to passing and keep the first output's facts, from the best."""
        line, first = self.line, self.first.text if self.first.finished else None
        prepare_lines(line.requirements, [(line.split, self.put(output, line.firsts)) for output in offers])
        ranks: dict[str, tuple[int, float, Translation]] = {}
        least = line.nearness(line.firsts)
        for output in map(self._capitalised, offers):
            choice = self.put(output, line.firsts)
            is_nearer = output.text not in self.merits and line.nearness(choice) > least
            if is_nearer and keeps_facts(self.example, first, output.text, self.advice):
                ranks.setdefault(output.text, (line.passed(choice), output.score + self._likeness(output), output))
        return [output for *_, output in sorted(ranks.values(), key=lambda rank: rank[:2], reverse=True)]

    def weigh(self, output: Translation, scores: list[float], first_scores: list[float]) -> None:
        """Makes the output an option, if it keeps the first one's content. Scores are of tokens."""
        fall = min(first_scores) - min(scores)
        if self.line.misses_only_length:
            is_faithful = only_resizes(self.example.source, self.first.text, output.text, fall)
        else:
            firsts = self.first, *self.variants
            is_faithful = any(keeps_content(first.text, output.text, self.advice, fall) for first in firsts)
        if is_faithful or not self.first.finished:
            # Its own length as the divisor would spread the cost of a forced word over any filler.
            self.merits[output.text] = sum(scores) / len(first_scores) + self._likeness(output), output

    def _likeness(self, output: Translation) -> float:
        """An article or a verb may have to change with the word beside it, so those count half."""
        if self.line.misses_only_length:  # the smallest edit that fits often changes a tense, or drops a preposition
            return 0.0
        kept = (outside_advice(self.first.text, self.advice, neighbours) for neighbours in (0, 1))
        return LIKENESS * fmean(sentence_chrf(output.text, [text]).score for text in kept) / 100

    def _capitalised(self, output: Translation) -> Translation:
        """A forced word keeps the sentence's capital, unless it is spelled like iPhone, or a rule minds."""
        if not (self.first.text[:1].isupper() and output.text.partition(" ")[0].islower()):
            return output
        capitalised = replace(output, text=output.text[0].upper() + output.text[1:])
        return max(capitalised, output, key=lambda option: self.line.nearness(self.put(option, self.line.firsts)))


def line_credits(requirements: Requirements, split: Split, outputs: NBest) -> list[float]:
    """For each requirement. A reader sees one branch of a choice, so a term in another does not count for it."""
    judged = [(split.line, joined(split, outputs))]
    judged += zip(split.sentences, outputs, strict=True) if has_choice(split.parts) else []
    table = [requirements.credits(example, [output.text], [output.finished])[0] for example, output in judged]
    return list(map(fmean, zip(*table, strict=True)))


def prepare_lines(requirements: Requirements, lines: Iterable[tuple[Split, NBest]]) -> None:
    """Before `line_credits` of each."""
    requirements.prepare((split.line, [joined(split, outputs).text]) for split, outputs in lines)


def _forbidden(advice: Sequence[Advice]) -> list[str]:
    return [phrase for part in advice for phrase in part.avoid]
