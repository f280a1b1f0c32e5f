"""Further searches, for the sources whose outputs fail a requirement."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache, partial
from itertools import chain, compress, islice, product
from statistics import fmean

from sacrebleu.metrics import CHRF

from seqrl.core.translator import Translator
from seqrl.core.vocabulary import Vocabulary
from seqrl.protect.sentences import has_choice
from seqrl.records import Example
from seqrl.requirements.requirement import Requirements
from seqrl.requirements.steering import COURSE, Course, Steering
from seqrl.rewards import CopiedSource
from seqrl.rewards.guards.cheating import is_rewriting
from seqrl.search import Searcher, Translation, translate, translate_nbest
from seqrl.search.inference.sentences import Split
from seqrl.search.inference.translations import NBest, joined
from seqrl.search.strategies.forms import unwritable_forms
from seqrl.search.strategies.lexical import LexicalBeam


@dataclass(frozen=True)
class Attempt:
    beam_size: int
    pull: float  # added to the log-probability of a word that a guard wants


# Samples would pass more often than the widest beam, and are far worse translations.
ATTEMPTS = (Attempt(8, pull=3), Attempt(32, pull=6), Attempt(128, pull=12))
MOST_WORDS = 50  # of the vocabulary may meet `include_word` or `avoid_word`. More say too little to steer by.
LIKENESS = 3.0  # what being like the first output is worth, beside a mean log-probability
# A result that has less than this of a plain swap of words has changed more than endings and articles.
NEAR_A_SWAP = 0.85
UNKNOWN = 5.0  # nats that a swap must cost, for the model not to know the new word
_CHRF, _SCORER = CHRF(), Searcher(score_reference=True)


@dataclass
class _Case:
    """What the outputs of one source have shown so far."""

    example: Example
    first: Translation
    most_missed: int  # the requirements that a new output may miss, and still be an improvement
    model: tuple[int, ...]  # the first output's tokens, if it is to be followed
    found: Translation | None = None
    include: list[tuple[str, ...]] = field(default_factory=list)
    avoid: dict[str, None] = field(default_factory=dict)  # it adds up, since the next choice may be forbidden too
    wanted: list[tuple[int, ...]] = field(default_factory=list)
    endings: dict[str, int] = field(default_factory=dict)

    def guided(self) -> Example:
        course = Course(tuple(self.avoid), tuple(self.wanted), self.endings, self.model)
        extra = {**self.example.extra, COURSE: course}
        constraints = [*self.example.constraints, *self.include]
        return replace(self.example, constraints=constraints, extra=extra, temperature=None, topk=None)

    def merit(self, output: Translation) -> float:
        """Likeness keeps a shorter output from losing content. Under advice it would favour a half-made change."""
        is_advised = self.include or self.avoid or self.wanted or self.endings
        return output.score + (0 if is_advised else LIKENESS * likeness(output.text, self.first.text))


class _Line:
    """A choice among the outputs of each of a line's sentences, which are listed from the most preferred."""

    def __init__(self, requirements: Requirements, split: Split, earlier: Sequence[NBest]) -> None:
        self._requirements, self.split = requirements, split
        self.options = [list(outputs) for outputs in earlier]
        self._firsts = self._chosen = [outputs[0] for outputs in earlier]
        self.start = list(self._firsts)  # of a choice: the outputs that follow the advice
        self._avoid: dict[str, None] = {}

    def faulty_sentences(self) -> list[int]:
        """The places of those that miss, on their own, a requirement that the line misses."""
        is_missed = [credit < 1 for credit in line_credits(self._requirements, self.split, self._firsts)]
        credits = map(partial(_credits, self._requirements), self.split.sentences, self._firsts)
        return [place for place, row in enumerate(credits) if min(compress(row, is_missed), default=1) < 1]

    def cases(self) -> list[_Case]:
        """What the line must avoid, each sentence must. Where it should include a phrase, only a sentence can tell."""
        line, text = replace(self.split.line, references=[]), joined(self.split, self.start).text
        guards = (requirement.guard for requirement in self._requirements if requirement.applies(line))
        self._avoid |= {old.strip(): None for guard in guards for old in guard.advise(line, text).avoid if old.strip()}
        return [_Case(*pair, 0, (), avoid=self._avoid) for pair in zip(self.split.sentences, self._firsts, strict=True)]

    def add(self, further: Iterable[NBest]) -> None:
        for place, (sentence, outputs) in enumerate(zip(self.split.sentences, further, strict=True)):
            first, known = self._firsts[place], {option.text for option in self.options[place]}
            new = [output for output in _without_copies(sentence, first, outputs) if output.text not in known]
            new.sort(key=lambda output: -output.score - LIKENESS * likeness(output.text, first.text))
            self.options[place] += new
            if new and any(phrase in self.start[place].text for phrase in self._avoid):
                self.start[place] = new[0]

    def choose(self) -> bool:
        """Whether the line now passes. One round comes as near as it can, and one undoes what was not needed."""
        chosen = list(self.start)
        for worth, place in product((sum, _passed), range(len(chosen))):
            choices = [[*chosen[:place], option, *chosen[place + 1 :]] for option in self.options[place]]
            prepare_lines(self._requirements, [(self.split, choice) for choice in choices])
            chosen = max(choices, key=lambda choice: worth(line_credits(self._requirements, self.split, choice)))
        self._chosen = max(self._chosen, chosen, key=self._count_passed)
        return self._count_passed(self._chosen) == len(self._requirements)

    def improved(self) -> Translation | None:
        return None if self._chosen is self._firsts else joined(self.split, self._chosen)

    def _count_passed(self, choice: NBest) -> int:
        return _passed(line_credits(self._requirements, self.split, choice))


def line_credits(requirements: Requirements, split: Split, outputs: NBest) -> list[float]:
    """For each requirement. A reader sees one branch of a choice, so a term in another does not count for it."""
    table = [_credits(requirements, split.line, joined(split, outputs))]
    table += map(partial(_credits, requirements), split.sentences, outputs) if has_choice(split.parts) else []
    return list(map(fmean, zip(*table, strict=True)))


def prepare_lines(requirements: Requirements, lines: Iterable[tuple[Split, NBest]]) -> None:
    """Before `line_credits` of each."""
    requirements.prepare((replace(split.line, references=[]), [joined(split, own).text]) for split, own in lines)


def _credits(requirements: Requirements, example: Example, output: Translation) -> list[float]:
    return requirements.credits(replace(example, references=[]), [output.text], [output.finished])[0]


def _passed(credits: Sequence[float]) -> int:
    return credits.count(1)


class _Lenient(Searcher):
    """Advice that cannot be followed for one source must not stop the others."""

    _insists = False


class Repair:
    """Searches wider, and as the guards advise, until an output passes every requirement.

    Args:
        requirements: What to pass.
        searcher: The first search, whose rules and limits still hold.
        attempts: The further searches.
    """

    def __init__(self, requirements: Requirements, searcher: Searcher, attempts: Sequence[Attempt] = ATTEMPTS) -> None:
        self._requirements, self._attempts = requirements, attempts
        settings = {one.name: getattr(searcher, one.name) for one in fields(Searcher)}
        self._searcher = replace(_Lenient(**settings), temperature=1.0, retain_dropout=False)
        self._matches, self._all_words = cache(self._matching), cache(_words)

    def __call__(
        self,
        translator: Translator,
        examples: Sequence[Example],
        earlier: Sequence[Sequence[Translation]],
        rows: int = 256,
        faithful: bool = False,
    ) -> list[Translation | None]:
        """For each example an output that passes, or that misses fewer requirements than its first `earlier` one.

        None if there is neither. `rows` are decoded at once. A `faithful` search changes that first text as little
        as it can, also where the model would write something else.
        """
        cases = []
        self._prepare(examples, [outputs[:1] for outputs in earlier])
        for example, outputs in zip(examples, earlier, strict=True):
            [missed] = self._requirements.missed(example, outputs[:1])
            [text] = translator.as_seen(replace(example, references=[outputs[0].text])).references if faithful else [""]
            [model] = translator.vocabulary_for(example).tokenize([text]) if text else [[]]
            cases.append(_Case(example, outputs[0], max(0, missed - 1), tuple(model)))
            self._learn(translator, cases[-1], outputs)
        for attempt in self._attempts:
            unsolved = [case for case in cases if case.most_missed >= 0]
            results = self._search(translator, unsolved, attempt, rows)
            self._prepare([case.example for case in unsolved], results)
            for case, outputs in zip(unsolved, results, strict=True):
                self._choose(case, outputs)
                if outputs and case.most_missed >= 0:
                    self._learn(translator, case, outputs)
        self._try_swaps(translator, cases, rows)
        return [case.found for case in cases]

    def in_sentences(
        self, translator: Translator, splits: Sequence[Split], earlier: Sequence[Sequence[NBest]], rows: int = 256
    ) -> list[Translation | None]:
        """The same for lines that are translated sentence by sentence. `earlier` has the outputs of each sentence.

        A rule may concern the whole line, as a length does, so the joined text decides among the sentences' outputs.
        """
        lines = [_Line(self._requirements, split, outputs) for split, outputs in zip(splits, earlier, strict=True)]
        sentences = [replace(sentence, references=[]) for split in splits for sentence in split.sentences]
        self._prepare(sentences, [outputs[:1] for outputs in chain(*earlier)])
        faulty = [(line, place) for line in lines for place in line.faulty_sentences()]
        sentences = [line.split.sentences[place] for line, place in faulty]
        repairs = self(translator, sentences, [line.options[place] for line, place in faulty], rows)
        for (line, place), repair in zip(faulty, repairs, strict=True):
            if repair is not None:
                line.options[place].insert(1, repair)
                line.start[place] = repair
        unsolved = [line for line in lines if not line.choose()]
        for attempt in self._attempts:
            results = iter(
                self._search(translator, [case for line in unsolved for case in line.cases()], attempt, rows)
            )
            for line in unsolved:
                line.add(islice(results, len(line.options)))
            unsolved = [line for line in unsolved if not line.choose()]
        return [line.improved() for line in lines]

    def _prepare(self, examples: Sequence[Example], lists: Sequence[Sequence[Translation]]) -> None:
        self._requirements.prepare(zip(examples, ([output.text for output in own] for own in lists), strict=True))

    def _search(self, translator: Translator, cases: Sequence[_Case], attempt: Attempt, rows: int) -> Sequence[NBest]:
        width, rules = attempt.beam_size, [*self._searcher.rules, Steering(attempt.pull)]
        searcher = replace(self._searcher, strategy=LexicalBeam(width), nbest=width, rules=rules)
        return translate_nbest(translator, searcher, [case.guided() for case in cases], max(1, rows // width))

    def _try_swaps(self, translator: Translator, cases: Sequence[_Case], rows: int) -> None:
        """A model puts a phrase that it does not know anywhere, and then rambles. It belongs where the old word was."""
        poor, texts = [], []
        for case in cases:
            if swaps := self._swaps(translator, case):
                pairs = [replace(case.example, references=[text]) for text in (case.first.text, *swaps)]
                own, *scores = (sum(one.token_scores) for one in translate(translator, _SCORER, pairs))
                score, text = max(zip(scores, swaps, strict=True))
                if case.found is None or (score < own - UNKNOWN and likeness(case.found.text, text) < NEAR_A_SWAP):
                    poor.append(case)
                    texts.append([Translation(text, finished=True)])
        if poor:  # a search follows each swap, so that the user's own rules still hold
            followed = self(translator, [case.example for case in poor], texts, rows, faithful=True)
            for case, output in zip(poor, followed, strict=True):
                case.found = output or case.found

    def _swaps(self, translator: Translator, case: _Case) -> list[str]:
        """The texts that pass, and are the first output with a phrase to include in place of the words to avoid."""
        example, text = case.example, case.first.text
        if not (case.include and case.first.finished and translator.vocabulary_for(example).only_text):
            return []
        guards = (one.guard for one in self._requirements if one.applies(example))
        avoid = [re.escape(old.strip()) for guard in guards for old in guard.advise(example, text).avoid if old.strip()]
        if not avoid or not (old := re.search(rf"\w*(?:{'|'.join(avoid)})\w*", text)):
            return []
        forms = list(chain(*case.include))
        forms = [form for form in forms if form[0].isupper() == old[0][0].isupper()] or forms
        swaps = (replace(example, references=[form.join(old.re.split(text))]) for form in forms)
        passing = filter(self._requirements.reference_passes, swaps)
        return [one.references[0] for one in passing if translator.lengths([one])[0] <= translator.max_length]

    def _choose(self, case: _Case, outputs: Sequence[Translation]) -> None:
        outputs = _without_copies(case.example, case.first, outputs)
        counts = self._requirements.missed(case.example, outputs)
        if counts and (fewest := min(counts)) <= case.most_missed:
            best = (one for one, missed in zip(outputs, counts, strict=True) if missed == fewest)
            case.found, case.most_missed = max(best, key=case.merit), fewest - 1

    def _learn(self, translator: Translator, case: _Case, outputs: Sequence[Translation]) -> None:
        guards = [one.guard for one in self._requirements if one.applies(case.example)]
        advice = [[guard.advise(case.example, output.text) for guard in guards] for output in outputs]
        vocabulary, first = translator.vocabulary_for(case.example), advice[0]
        avoid = [phrase for own in chain(*advice) for phrase in own.avoid]
        avoid += [word for own in first for word in self._words(vocabulary, own.avoid_word).values()]
        case.avoid |= {phrase.strip(): None for phrase in avoid if phrase.strip()}
        for output, own in reversed(list(zip(outputs, advice, strict=True))):  # the best one has the last word
            case.endings |= {mark: output.text.count(mark) - 1 for one in own if (mark := one.avoid_ending)}
        case.wanted = [tuple(words) for own in first if (words := self._words(vocabulary, own.include_word))]
        spares = [own.spare_words for own in first if not self._matches(vocabulary, own.include_word)]
        asked = [*(forms for own in first for forms in own.include), *spares]
        # A term that `protect` hides from the model is put back anyway, and would come twice.
        source, seen = case.example.source, translator.as_seen(case.example).source
        asked = [forms for forms in asked if not any(form in source and form not in seen for form in forms)]
        phrases = [kept for forms in asked if (kept := [form for form in forms if form.strip()])]
        unwritable = unwritable_forms(replace(case.example, constraints=phrases), vocabulary)
        writable = (tuple(form for form in forms if form not in unwritable) for forms in phrases)
        case.include = list(dict.fromkeys(filter(None, writable)))

    def _matching(self, vocabulary: Vocabulary, matches: Callable[[str], bool] | None) -> dict[int, str]:
        return {n: word for n, word in self._all_words(vocabulary).items() if matches(word)} if matches else {}

    def _words(self, vocabulary: Vocabulary, matches: Callable[[str], bool] | None) -> dict[int, str]:
        return words if len(words := self._matches(vocabulary, matches)) <= MOST_WORDS else {}


def likeness(text: str, other: str) -> float:
    """From 0 to 1: how much of the other text this one has, by chrF."""
    return float(_CHRF.sentence_score(text, [other]).score) / 100


def _without_copies(example: Example, first: Translation, outputs: NBest) -> NBest:
    """The source itself fits any length and has no forbidden word, and a wide beam holds it."""
    rewrites = is_rewriting([replace(example, references=[])])
    if rewrites is None:  # without languages, the model's own output shows its job
        rewrites = CopiedSource().fires(example, first.text)
    is_copy = partial(CopiedSource(rewriting=rewrites).fires, example)
    return outputs if is_copy(first.text) else [output for output in outputs if not is_copy(output.text)]


def _words(vocabulary: Vocabulary) -> dict[int, str]:
    """The tokens that begin a word."""
    texts = enumerate(vocabulary.texts_of_tokens())
    return {token: text[1:] for token, text in texts if text[:1] == " " and text[1:].strip()}
