"""The further search: for a line that fails a requirement, an output that passes and says the same."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import product
from statistics import fmean
from typing import Any

from sacrebleu import sentence_chrf

from seqrl.core.translator import Translator
from seqrl.errors import require
from seqrl.protect.sentences import has_choice
from seqrl.records import Example
from seqrl.requirements.meaning import keeps_content, keeps_facts, outside_advice
from seqrl.requirements.requirement import Requirements
from seqrl.requirements.steering import Steering, plain_edits, steered
from seqrl.rewards import Advice
from seqrl.search import Searcher, Translation, translate_nbest
from seqrl.search.sentences import Split, needs_whole_lines
from seqrl.search.strategies.lexical import LexicalBeam
from seqrl.search.translations import NBest, joined

FIRST_BEAM, WIDEST_BEAM = 4, 8  # each beam is twice as wide as the last
PULL = 1.5  # times the root of a beam's width is added to the log-probability of a word that a guard wants
SHORTLIST = 4  # of a search's outputs are scored again without the steering, to choose among them
LIKENESS = 3.0  # what being like the first output is worth, beside a token's mean log-probability


@dataclass
class _Sentence:
    example: Example
    first: Translation
    advice: list[Advice]  # on the first output
    avoid: list[str]  # it adds up, since the next choice may be forbidden too
    merits: dict[str, tuple[float, Translation]] = field(default_factory=dict)  # of the outputs that keep its meaning

    @property
    def options(self) -> list[Translation]:
        """From the most preferred."""
        return [self.first, *(output for _, output in sorted(self.merits.values(), key=lambda pair: -pair[0]))]

    def likeness(self, output: Translation) -> float:
        """An article or a verb may have to change with the word beside it, so those count half."""
        kept = (outside_advice(self.first.text, self.advice, neighbours) for neighbours in (0, 1))
        return LIKENESS * fmean(sentence_chrf(output.text, [text]).score for text in kept) / 100


class _Line:
    """A rule may concern a whole line, as a length does, so the joined text decides among its sentences' outputs."""

    def __init__(self, requirements: Requirements, split: Split, firsts: NBest) -> None:
        self._requirements, self.split = requirements, split
        self.firsts = self.chosen = list(firsts)
        forbidden = [phrase for part in requirements.advice(split.line, self._text(firsts)) for phrase in part.avoid]
        missed = [place for place, credit in enumerate(line_credits(requirements, split, firsts)) if credit < 1]
        sentences, faulty = {}, []
        for place, (example, first) in enumerate(zip(split.sentences, firsts, strict=True)):
            advice = requirements.advice(example, first.text)
            if inherited := [phrase for phrase in forbidden if split.parts[1:] and phrase in first.text]:
                advice.append(Advice(avoid=inherited))
            sentences[place] = _Sentence(example, first, advice, [phrase for part in advice for phrase in part.avoid])
            [credits] = requirements.credits(example, [first.text], [first.finished])
            faulty += [place] * bool(inherited or any(credits[rule] < 1 for rule in missed))
        self.sentences = {place: sentences[place] for place in faulty or sentences}  # those to search again

    @property
    def passes(self) -> bool:
        return self._passed(self.chosen) == len(self._requirements)

    def shortlist(self, place: int, outputs: NBest) -> list[Translation]:
        """The best of a sentence's new outputs that bring the line nearer to passing, and keep the first's facts."""
        sentence = self.sentences[place]
        example, first, advice = sentence.example, sentence.first, sentence.advice
        prepare_lines(self._requirements, [(self.split, _swapped(self.firsts, place, output)) for output in outputs])
        ranks: dict[str, tuple[int, float, Translation]] = {}
        least = self._nearness(self.firsts)
        for output in (self._capitalised(place, output) for output in outputs):
            choice = _swapped(self.firsts, place, output)
            is_new = output.text not in sentence.merits and self._nearness(choice) > least
            if is_new and keeps_facts(example, first.text if first.finished else None, output.text, advice):
                ranks.setdefault(output.text, (self._passed(choice), output.score + sentence.likeness(output), output))
        return [output for *_, output in sorted(ranks.values(), key=lambda rank: rank[:2], reverse=True)[:SHORTLIST]]

    def choose(self) -> None:
        """One round comes as near as it can, and one undoes what was not needed."""
        chosen = self.firsts
        rounds: list[Callable[[NBest], Any]] = [self._nearness, self._passed]
        for worth, place in product(rounds, self.sentences):
            choices = [_swapped(chosen, place, option) for option in self.sentences[place].options]
            prepare_lines(self._requirements, [(self.split, choice) for choice in choices])
            chosen = max(choices, key=worth)
        self.chosen = max(self.chosen, chosen, key=self._passed)

    def _capitalised(self, place: int, output: Translation) -> Translation:
        """A forced word keeps the sentence's capital, unless it is spelled like iPhone, or a rule minds."""
        if not (self.firsts[place].text[:1].isupper() and output.text.partition(" ")[0].islower()):
            return output
        capitalised = replace(output, text=output.text[0].upper() + output.text[1:])
        return max(capitalised, output, key=lambda option: self._nearness(_swapped(self.firsts, place, option)))

    def _passed(self, choice: NBest) -> int:
        return line_credits(self._requirements, self.split, choice).count(1)

    def _nearness(self, choice: NBest) -> tuple[float, int]:
        forbidden = sum(len(part.avoid) for part in self._requirements.advice(self.split.line, self._text(choice)))
        return sum(line_credits(self._requirements, self.split, choice)), -forbidden

    def _text(self, choice: NBest) -> str:
        return joined(self.split, choice).text


class _Lenient(Searcher):
    """Advice that cannot be followed for one source must not stop the others."""

    insists = False


class Repair:
    """Searches with ever wider beams, as the guards advise. `searcher` is the first search, whose rules still hold."""

    def __init__(self, requirements: Requirements, searcher: Searcher, widest_beam: int = WIDEST_BEAM) -> None:
        require(widest_beam >= 1, f"widest_beam must be at least 1, not {widest_beam}")
        self._requirements = requirements
        self._widths = sorted({min(FIRST_BEAM * 2**step, widest_beam) for step in range(widest_beam.bit_length())})
        settings = {setting.name: getattr(searcher, setting.name) for setting in fields(Searcher)}
        self._searcher = replace(_Lenient(**settings), temperature=1.0, retain_dropout=False)

    def __call__(
        self, translator: Translator, examples: Sequence[Example], firsts: NBest, are_references: bool = False
    ) -> list[Translation | None]:
        """As `lines`, for whole texts. References are followed, also where the model would write something else."""
        splits = list(map(Split.whole, examples))
        return self.lines(translator, splits, [[[first]] for first in firsts], are_references=are_references)

    def lines(
        self,
        translator: Translator,
        splits: Sequence[Split],
        earlier: Sequence[Sequence[NBest]],
        rows: int = 256,
        are_references: bool = False,
    ) -> list[Translation | None]:
        """For each line an output that misses fewer requirements than its first and keeps its meaning, or None.

        `earlier` has the first search's outputs for each sentence. `rows` are decoded at once.
        """
        firsts = [[outputs[0] for outputs in lists] for lists in earlier]
        prepare_lines(self._requirements, zip(splits, firsts, strict=True))
        lines = [_Line(self._requirements, *pair) for pair in zip(splits, firsts, strict=True)]
        # Width 0 tries the first search's outputs and their edits. A reference's edit waits for a search that follows
        # it, since that can also make the article agree.
        for width in self._widths if are_references else (0, *self._widths):
            failing = [(n, place) for n, line in enumerate(lines) if not line.passes for place in line.sentences]
            due = [(n, place) for n, place in failing if not width or width in self._beams(lines[n].sentences[place])]
            sentences = [lines[n].sentences[place] for n, place in due]
            results: Sequence[NBest] = [earlier[n][place][1:] for n, place in due]
            if width:
                results = self._search(translator, sentences, width, rows, are_references)
            shortlists = [
                lines[n].shortlist(place, list(self._edited(translator, sentence, [sentence.first, *outputs])))
                for (n, place), sentence, outputs in zip(due, sentences, results, strict=True)
            ]
            _judge(translator, sentences, shortlists, rows)
            for n in dict(due):
                lines[n].choose()
        return [None if line.chosen is line.firsts else joined(line.split, line.chosen) for line in lines]

    def _beams(self, sentence: _Sentence) -> list[int]:
        """Without advice the narrowest finds little. With it the widest is too dear, as phrases take two searches."""
        return (self._widths[:-1] if sentence.advice else self._widths[1:]) or self._widths

    def _search(
        self, translator: Translator, sentences: Sequence[_Sentence], width: int, rows: int, are_references: bool
    ) -> Sequence[NBest]:
        rules = [*self._searcher.rules, Steering(PULL * width**0.5)]
        searcher = replace(self._searcher, strategy=LexicalBeam(width), nbest=width, rules=rules)
        guided = [steered(translator, s.example, s.first.text, s.advice, s.avoid, are_references) for s in sentences]
        return translate_nbest(translator, searcher, guided, max(1, rows // width))

    def _edited(self, translator: Translator, sentence: _Sentence, outputs: NBest) -> Iterator[Translation]:
        """Each output, or what a plain edit makes of it. Also notes what else the next search must avoid."""
        vocabulary = translator.vocabulary_for(sentence.example)
        may_edit = vocabulary.only_text and not needs_whole_lines(self._searcher)  # which prescribes the output
        for output in outputs:
            advice = self._requirements.advice(sentence.example, output.text)
            sentence.avoid += [phrase for part in advice for phrase in part.avoid]
            texts = plain_edits(vocabulary, output.text, advice) if may_edit and output.finished else []
            yield from [replace(output, text=text, tokens=[], token_scores=[]) for text in texts] or [output]


def _judge(translator: Translator, sentences: Sequence[_Sentence], shortlists: Sequence[NBest], rows: int) -> None:
    """Gives each sentence those outputs that keep its content, with their merits under the plain model."""
    due = [(s, [s.first, *outputs]) for s, outputs in zip(sentences, shortlists, strict=True) if outputs]
    scores = iter(_token_scores(translator, [(s.example, output) for s, outputs in due for output in outputs], rows))
    for sentence, (first, *outputs) in due:
        first_scores = next(scores)
        for output, token_scores in zip(outputs, scores, strict=False):
            fall = min(first_scores) - min(token_scores)
            if not first.finished or keeps_content(first.text, output.text, sentence.advice, fall):
                # Its own length as the divisor would spread the cost of a forced word over any filler.
                merit = sum(token_scores) / len(first_scores) + sentence.likeness(output)
                sentence.merits[output.text] = merit, output


def _token_scores(translator: Translator, pairs: Sequence[tuple[Example, Translation]], rows: int) -> list[list[float]]:
    """A text that the model cannot be given, since it is too long or lacks its tags, keeps those of its search."""
    examples = {n: replace(e, references=[output.text], constraints=()) for n, (e, output) in enumerate(pairs)}
    examples = {
        n: example
        for n, example in examples.items()
        if translator.vocabulary_for(example).only_text and translator.lengths([example])[0] <= translator.max_length
    }
    scored = translate_nbest(translator, Searcher(score_reference=True), list(examples.values()), max(1, rows // 4))
    outputs = dict(zip(examples, (nbest[0] for nbest in scored), strict=True))
    return [outputs.get(n, output).token_scores or [0.0] for n, (_, output) in enumerate(pairs)]


def line_credits(requirements: Requirements, split: Split, outputs: NBest) -> list[float]:
    """For each requirement. A reader sees one branch of a choice, so a term in another does not count for it."""
    judged = [(split.line, joined(split, outputs))]
    judged += zip(split.sentences, outputs, strict=True) if has_choice(split.parts) else []
    table = [requirements.credits(example, [output.text], [output.finished])[0] for example, output in judged]
    return list(map(fmean, zip(*table, strict=True)))


def prepare_lines(requirements: Requirements, lines: Iterable[tuple[Split, NBest]]) -> None:
    """Before `line_credits` of each."""
    requirements.prepare((split.line, [joined(split, outputs).text]) for split, outputs in lines)


def _swapped(outputs: NBest, place: int, output: Translation) -> list[Translation]:
    return [*outputs[:place], output, *outputs[place + 1 :]]
