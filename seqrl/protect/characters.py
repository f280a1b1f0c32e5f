"""What a Hugging Face tokenizer cannot read of a source, or write of a translation. It is asked, and not imported."""

import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import regex

from seqrl.protect.spans import Place

_LETTER = r"[\w--[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Myanmar}\p{Khmer}]]"  # of a script with spaces
_WORD = regex.compile(rf"{_LETTER}+|\w", regex.V1)
# What goes along with an unreadable character: the rest of a word, the unit of m², or the amount of ¥500.
_UNIT = regex.compile(
    rf"(?<!{_LETTER})(?:{_LETTER}{{1,3}}\p{{No}}+{_LETTER}{{0,2}})+(?!{_LETTER})"
    rf"|\p{{Sc}}\d+(?:[.,]\d+)*|(?<!\d[.,])\d+(?:[.,]\d+)*\p{{Sc}}|{_LETTER}+|\X",
    regex.V1,
)
# Punctuation belongs to the sentence, so a model that lacks one of these marks reads its plain form.
_PLAIN_MARKS = {
    **dict.fromkeys("`\u00b4\u02bc\u2018\u2019\u201a\u201b\u2039\u203a", "'"),
    **dict.fromkeys("\u00ab\u00bb\u201c\u201d\u201e\u201f", '"'),
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2015", "-"),
}
_TYPOGRAPHY = regex.compile(r"…|\b\w+(?:[\u00a0\u202f]\w+)+")
FEWEST_FOREIGN_WORDS = 3  # fewer may be a name

GAP = "\N{REPLACEMENT CHARACTER}"
# The letters that T5's vocabulary lacks in German, French and Romanian. Each pattern starts a word, and _ is the gap.
# The model has learned such a word with its <unk>, and writes worse if that is banned.
_WORDS = {
    "Ä": r"_(?:nder|hnlich|hnel|lte[rs]|ngst|rzt|rger|rmel|rmst|pfel|gypt|thiop|quator|quivalen|u(?:ß|ss)er|sthet|mter"
    r"|chtung|(?:ra|sten?|xten?)\b)",
    "Ö": r"_(?:ffn|ffentlich|sterreich|stlich|strogen|rtlich|ko(?:[- ]|log|nom|sys|str|to)|fen\b"
    r"|l(?:(?:e[ns]?|s)?(?![\w'\u2019])|[bdfgklmnpqrsvwz]|industrie|export|import|unternehmen|tank))",
    "œ": r"(?:man|d|d['\u2019])?_uvr|(?:c|s|ch|m|ranc)_urs?\b|b?_ufs?\b|_il(?:lets?)?\b|v_ux?\b|n_uds?\b|f_t(?:us|al)",
    "ë": r"(?:No|Isra)_l\b|(?:[Cc]ano|aigu|ambigu)_s?(?!\w)",
    "ï": r"[Nn]a_[fv]|ma_s\b|[Cc]o_ncid|[Ll]a_[cq]|(?:coca|héro)_ne|héro_[qs]|égo_s|mosa_q"
    r"|[Tt]ha_land|[Hh]a(?:wa_e|_ti)",
    "À": r"_ (?:l['\u2019]|(?:la|ce|cet|cette|partir|propos|moins|travers|chaque|titre|présent|une?|mon|notre)\b)",
    "Ê": r"_tre\b|_tes-vous",
    "Ș": r"_(?:co(?:al|li)|tiin[țţ]|tiri|(?:i|tiu|apte|ase|ans(?:a|ele)|ef(?:ul|ii))\b)",
    "Ț": r"_(?:ar[aă]\b|ăr[ia]|ine[țţ]i)",
}
_FINDERS = {letter: regex.compile(rf"(?<![\w{GAP}])(?:{words.replace('_', GAP)})") for letter, words in _WORDS.items()}


def decode(tokenizer: Any, tokens: Sequence[int]) -> str:
    """The text of a model's output, with the letters that its tokenizer lacks where the word shows which they are.

    A gap that remains is written as �, where the tokenizer's own `decode` would leave it out without a trace.

    Args:
        tokenizer: The model's Hugging Face tokenizer.
        tokens: The ids that the model wrote.
    """
    unk, tokens = tokenizer.unk_token_id, list(map(int, tokens))
    if unk not in tokens or unk in (tokenizer.eos_token_id, tokenizer.pad_token_id):
        return str(tokenizer.decode(tokens, skip_special_tokens=True))
    special = set(tokenizer.all_special_ids) - {unk}
    text = str(tokenizer.decode([token for token in tokens if token not in special]))
    text = text.replace(tokenizer.unk_token, GAP)
    for letter, finder in _FINDERS.items():
        for word in finder.findall(text):
            text = finder.sub(word.replace(GAP, letter), text, count=1)
    return text


def unknown_characters(tokenizer: Any, characters: Sequence[str]) -> list[str]:
    """Those that become <unk>. Some Marian models have a vocabulary for each side, and one of them is enough."""
    for side in ("text", "text_target") if getattr(tokenizer, "separate_vocabs", False) else ("text",):
        characters = [character for character in characters if _is_unknown(tokenizer, character, side)]
    return list(characters)


def is_normalized_away(tokenizer: Any, character: str) -> bool:
    """Whether the tokenizer reads something else for it, as "..." for "…", or a space for a no-break space."""
    if not (forms := plain_forms(character)):
        return False
    as_written, *as_plain = _tokens(tokenizer, [f"a{text}a" for text in (character, *forms)])
    return as_written in as_plain


def plain_forms(character: str) -> list[str]:
    """What a normalizer may make of it. An invisible one, such as Persian's non-joiner, may be dropped."""
    if unicodedata.category(character) == "Cf":
        return ["", " "]
    plain = unicodedata.normalize("NFKC", character)
    return [plain] * (plain != unicodedata.normalize("NFC", character))


class Alphabet:
    """The characters that a tokenizer reads. It is asked about each only once."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._verdicts: dict[str, bool] = {}
        self._special_tokens = spelled_out(tokenizer.all_special_tokens)

    def unreadable(self, text: str) -> list[Place]:
        """The signs and the words that the model would lose or misread, and what it would take for a special token."""
        places = [match.span() for match in self._special_tokens.finditer(text)]
        if any(map(self._loses, set(text))):
            units = _UNIT.finditer(text.translate(self.plain_marks(text)))
            # An accent may be unknown alone, and known with its letter.
            places += [unit.span() for unit in units if any(map(self._loses, unicodedata.normalize("NFC", unit[0])))]
        return places

    def plain_marks(self, text: str) -> dict[int, str]:
        """For `str.translate`."""
        return {ord(mark): _PLAIN_MARKS[mark] for mark in _PLAIN_MARKS.keys() & set(text) if self._loses(mark)}

    def typography(self, text: str) -> dict[str, str]:
        """The text's "…", and its words with no-break spaces between them, by how the model writes them."""
        spellings = {unicodedata.normalize("NFKC", written): written for written in _TYPOGRAPHY.findall(text)}
        return {
            plain: written
            for plain, written in spellings.items()
            if plain not in text and any(is_normalized_away(self._tokenizer, character) for character in written)
        }

    def _loses(self, character: str) -> bool:
        if character not in self._verdicts:
            # 10² is not 102, while a ligature or a full-width sign means the same as its plain form.
            is_sign = regex.match(r"[[\p{S}\p{No}]--[\p{dt=wide}\p{dt=narrow}]]", character, regex.V1)
            is_misread = bool(is_sign) and is_normalized_away(self._tokenizer, character)
            self._verdicts[character] = not character.isspace() and (
                is_misread or _is_unknown(self._tokenizer, character)
            )
        return self._verdicts[character]


alphabet_of = lru_cache(maxsize=8)(Alphabet)


def is_foreign(text: str, unreadable: Sequence[Place]) -> bool:
    """Whether most words are unreadable, so that keeping them as they are would be no translation."""
    kept = sum(any(map(str.isalpha, word)) for start, end in unreadable for word in _WORD.findall(text[start:end]))
    return kept >= FEWEST_FOREIGN_WORDS and 2 * kept > len(_WORD.findall(text))


def spelled_out(texts: Iterable[str]) -> regex.Pattern[str]:
    """Finds each of the texts, unless it would begin or end inside a word."""
    edge = rf"(?!(?<={_LETTER}){_LETTER})"
    return regex.compile(rf"{edge}\L<texts>{edge}", regex.V1, texts=list(texts) or ["\0"])


def _is_unknown(tokenizer: Any, character: str, side: str = "text") -> bool:
    """transformers' T5Tokenizer takes the id 2 for <unk> in any vocabulary, and in MADLAD's that is the EOS."""
    [tokens] = _tokens(tokenizer, [character], side)
    return tokenizer.unk_token_id in tokens or tokenizer.eos_token_id in tokens


def _tokens(tokenizer: Any, texts: list[str], side: str = "text") -> list[list[int]]:
    return list(tokenizer(**{side: texts}, add_special_tokens=False)["input_ids"])
