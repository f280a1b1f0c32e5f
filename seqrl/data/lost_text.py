"""Text that a model would lose without a word, gathered over a corpus so that each kind is warned of once."""

import json
import logging
import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import compress, zip_longest

from seqrl.core.translator import Translator
from seqrl.hf.added_characters import SHOWN, shown
from seqrl.protect.spans import find_spans
from seqrl.records import Example

log = logging.getLogger(__name__)

# What to do about unknown characters. A character that is added but not trained is still no use to the model.
ADD_TOKENS = "add them with --model.translator.add_tokens {quoted}"
TRAIN_ON_THEM = "train on text that has them, with seqrl fit --model.translator.add_tokens {quoted}"
TRAIN_IN_PYTHON = "train on text that has them, with AutoTranslator(..., add_tokens={listed})"
USE_PROTECT = "For placeholders and tags, set the option protect to true. "
# How tokenizers spell special tokens: </s>, <|endoftext|>, [SEP], __de__, de_DE and deu_Latn.
_LIKE_A_TOKEN = re.compile(r"<[^<>\s]{1,40}>|\[[A-Z_]{3,10}\]|__[a-z]{2,3}__|[a-z]{2,3}_[A-Z][A-Za-z]{1,3}")


class Lines:
    """Those that share a problem: how many, the first few, and what in them causes it."""

    def __init__(self) -> None:
        self.count = 0
        self.causes: Counter[str] = Counter()
        self._origins: list[str] = []

    def __bool__(self) -> bool:
        return self.count > 0

    def __str__(self) -> str:
        return f"{self.count:,} line(s) ({', '.join(self._origins)}{', ...' * (self.count > len(self._origins))})"

    def add(self, example: Example, causes: Iterable[str] = ()) -> None:
        self.count += 1
        self.causes.update(causes)
        if len(self._origins) < 3:
            self._origins.append(example.origin or example.describe())

    def name_causes(self) -> str:
        return shown([cause for cause, _ in self.causes.most_common()])


class UnknownCharacters:
    """Finds them in texts, and asks the tokenizer about each only once."""

    def __init__(self, unknown: Callable[[Sequence[str]], list[str]]) -> None:
        self._unknown = unknown
        self._seen: set[str] = set()
        self._lost: set[str] = set()

    def find(self, texts: Sequence[str]) -> list[list[str]]:
        if new := set("".join(texts)) - self._seen:
            self._seen |= new
            self._lost.update(self._unknown(sorted(new)))
        lost = self._lost
        return [[c for c in text if c in lost] if lost and not lost.isdisjoint(text) else [] for text in texts]


class LostText:
    """What a translator cannot read in a corpus's sources, or write of its references."""

    def __init__(self, translator: Translator) -> None:
        self._translator, self._has_spans = translator, False
        self._unknown, self._special, self._banned = Lines(), Lines(), Lines()
        # An ensemble's models share a tokenizer, but those for language pairs have their own.
        self._checks: dict[tuple[str | None, str | None], _Checks] = {}
        for part in translator.modules():
            if isinstance(part, Translator) and sum(isinstance(inner, Translator) for inner in part.modules()) == 1:
                self._checks.setdefault((part.source_lang, part.target_lang), _Checks(part))

    def watch(self, examples: Sequence[Example]) -> set[int]:
        """Gives the ids of the examples that have unknown characters."""
        with_unknown: set[int] = set()
        for checks, examples_of_model in self._by_model(examples).items():
            suspects = checks.suspects(examples_of_model)
            seen = list(map(checks.as_seen, suspects))
            references = [" ".join(example.references) for example in seen]
            sources = ["" if self._translator.hears else example.source for example in seen]
            texts = list(map(" ".join, zip(sources, references, strict=True)))
            unknown = checks.characters.find(texts)
            self._has_spans |= any(any(find_spans(source)) for source in compress(sources, unknown))
            with_unknown |= {example.id for example in compress(suspects, unknown)}
            for lines, findings in (
                (self._unknown, unknown),
                (self._special, checks.special_tokens(texts)),
                (self._banned, checks.banned(references)),
            ):
                for example, causes in zip(suspects, findings, strict=False):
                    if causes:
                        lines.add(example, causes)
        return with_unknown

    def warn(self, corpus: str, remedy: str = TRAIN_ON_THEM) -> None:
        """Of what has been watched since the last call."""
        if lines := self._unknown:
            listed = json.dumps([cause for cause, _ in lines.causes.most_common(SHOWN)], ensure_ascii=False)
            listed = "".join(sign if sign.isprintable() else json.dumps(sign)[1:-1] for sign in listed)
            log.warning(
                "%s has characters that the tokenizer turns into <unk>, so the model cannot read or write them, "
                "in %s: %s  %sReplace them in the text, or %s",
                *(corpus, lines, lines.name_causes(), USE_PROTECT * self._has_spans),
                remedy.format(listed=listed, quoted=shlex.quote(listed)),
            )
        if lines := self._special:
            log.warning(
                "%s has text that the tokenizer takes for its special tokens, which no output shows, in %s: %s  "
                "Unless they are meant so, replace them in the text.",
                *(corpus, lines, lines.name_causes()),
            )
        if lines := self._banned:
            log.warning(
                "%s has references with tokens that the model is barred from writing, in %s: %s  Take them out of "
                "the references, or their ids out of suppress_tokens in the model's generation_config.json.",
                *(corpus, lines, lines.name_causes()),
            )
        self._unknown, self._special, self._banned = Lines(), Lines(), Lines()

    def _by_model(self, examples: Sequence[Example]) -> dict["_Checks", Sequence[Example]]:
        first, *others = self._checks.values()
        if not others:
            return {first: examples}
        groups: dict[_Checks, list[Example]] = {}
        for example in self._translator.with_languages(examples):
            groups.setdefault(self._checks.get((example.source_lang, example.target_lang), first), []).append(example)
        return dict(groups)


class _Checks:
    """Those of one model. Each gives what it finds in each text, or an empty list if there is nothing in any."""

    def __init__(self, model: Translator) -> None:
        self.characters, self._vocabulary = UnknownCharacters(model.unknown), model.vocabulary
        self.as_seen = model.as_seen
        self._tokens = cache(lambda text: self._vocabulary.tokenize([text])[0])
        self._text = cache(lambda token: self._vocabulary.texts([[token]])[0].strip())

    def suspects(self, examples: Sequence[Example]) -> Sequence[Example]:
        """Those that may lose something. Taking the spans out of a whole corpus would take long."""
        if self._vocabulary.banned:
            return examples
        texts = [" ".join([example.source, *example.references]) for example in examples]
        findings = zip_longest(self.characters.find(texts), self.special_tokens(texts))
        return list(compress(examples, map(any, findings)))

    def special_tokens(self, texts: Sequence[str]) -> list[list[str]]:
        if not any(map("".join(texts).__contains__, "<[_")):  # far quicker than the search
            return []
        return [list(filter(self._is_special, _LIKE_A_TOKEN.findall(text))) for text in texts]

    def banned(self, references: list[str]) -> list[list[str]]:
        if not (banned := set(self._vocabulary.banned)) or not any(references):
            return []
        rows = zip(references, self._vocabulary.tokenize(references), strict=True)
        return [[name for token in row if token in banned for name in self._names(token, text)] for text, row in rows]

    def _is_special(self, text: str) -> bool:
        tokens = self._tokens(text)
        pieces = zip(tokens, self._vocabulary.spell(tokens), strict=True)
        return any(piece == text and not self._text(token) for token, piece in pieces)

    def _names(self, token: int, text: str) -> list[str]:
        """A token's own text or, if it is only some bytes of a character, that character."""
        if "\N{REPLACEMENT CHARACTER}" not in (name := self._text(token)):
            return name.split()
        return [sign for sign in dict.fromkeys(text) if token in self._tokens(sign) + self._tokens(f" {sign}")]
