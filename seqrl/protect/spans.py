"""The parts of a text that a translation must keep: what a program fills in, and whatever else looks like code."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, lru_cache
from itertools import groupby
from typing import Any, Literal, NamedTuple
from unicodedata import normalize

import regex

from seqrl.errors import InputError, require

Place = tuple[int, int]  # a start and an end in a text

SPACING = "newline"  # the kind of span that only lays a text out
WHOLE_MESSAGE = "whole_message"  # in a sentence's `Example.extra`, since it has the syntax of the text around it
PLURAL_COUNT = "plural_count"  # in a plural form's `Example.extra`: a numeral, a space, and the count's placeholder
KEPT_ORDER = ' order="kept"'  # in the tag for an inline code of XLIFF that must not move
LONGEST_LABEL = 80  # characters. In a longer text, a mark is no accelerator.
ARGUMENT_NUMBER = re.compile(r"\d+(?=[$\]])")
CHOICE = re.compile(r"\{\s*(\w+)\s*,\s*(plural|selectordinal|select)\s*,(?:\s*offset:\s*(\d+))?")  # ICU's

_PRINTF_FORMATS = re.compile(r"c|objc|python|java-printf|javascript|go|ruby|php|perl|awk|lua|tcl|elisp|g\w+-internal")
_BRACE_FORMATS = {"icu-message", "java", "python-brace", "csharp", "c++", "rust", "i18next"}
# printf, as C, Python, Java, Go, Ruby and Apple have it. The gaps take further flags and conversions.
_DIRECTIVE = (
    r"%%(?:\d+\$|\([^()]*\)|<(?!PRI)\w+>)?[-+#0',%s]*(?:\d+|\*(?:\d+\$)?)?(?:\.(?:\d*|\*(?:\d+\$)?))?(?:\[\d+\])?"
    r"(?:(?<=#)@\w+@|<PRI\w+>|[tT][A-Za-z]|(?:hh?|ll?|I32|I64|[Lqjz])?[diouxXeEfFgGaAcsprqv@%s])"
)
_LINK_END = r"""\](?:\((?:[^()\s]|\([^()]*\))*(?:\ "[^"]*")?\)|\[[a-z\d][^][]*\])"""
_TAG = (
    r"</?\w[^<>]*>|&lt;/?\w(?:(?!&[lg]t;)[^<>])*>"  # the second as a segment of XLIFF holds HTML
    rf"|!?\[(?=[^][]*{_LINK_END})|{_LINK_END}"  # around the text of a link in Markdown
    r"|\[\w+(?:=[^][]*)?\](?=.*\[/\w+\])|\[/\w+\]"  # BBCode
)
_FIELD = r"\{(?:[^{}]++|" * 3 + r"\{[^{}]*+\}" + r")*+\}" * 3  # braces may nest, as in {total:{width}}

# These read a text in which a placeholder is \0, a tag \1, and the syntax of a choice \2.
_RUN = r"[\p{Latin}\d_\x00/.:=@$#%~^*|+-]"
_BACKTICKS = r"```[^`\x02]+```|``[^\n\x02]+?``|`[^`\n\x02]*[^`\s\x02]`"
_CODE = regex.compile(
    rf"{_BACKTICKS}|<%.*?%>|\[\[[^][\s]+\]\]|\$\([^()]*\)"
    r"|\(\([\w.-]+\)\)|\\\([\w.]+\)|\*\|[\w:]+\|\*|(?<![\w!])!\w+!(?!\w)"  # other signs around a name
    r"|(?:\b[a-z]{2,8}://|\bwww\.)[^\s\x01\x02<>\"\u00bb\u00ab\u201c\u201d]*[\w/#=\x00]"  # a URL
    r"|(?<![\w%])[A-Z]:\\[^\s\x01\x02<>\"]*[\w\x00]"  # a path on Windows
    r"|(?<![\w$])\$[1-9](?![.,]?\d| (?:[mb]|tr)illion)"  # $1, but no sum of money
    r"|(?<![\w-])--[a-z][\w-]*=(?=[A-Z])|(?<=[ '\"(\[\x01])-[a-zA-HJ-Z]\b"  # options, but not the FILE of one
    r"|(?<!\d)%(?:Ln|[-_0^:O]?[A-Za-z])(?![a-z])"  # a directive of strftime, Qt's %n, or glibc's %m
    rf"|(?<!{_RUN})(?="  # a run of signs and letters, if it is no word
    r"(?:[:@#$%~]+|@?\.|--(?=[a-z]))[A-Za-z_]|(?<![\x01)])[~.]{0,2}/[\w.\x00]"  # :name, .profile, --all, /usr
    rf"|{_RUN}*?(?:(?:[\w\x00]{{2}}|\*)\.[a-z]|(?:[=@|^]|::)\w|\w\w/(?!{_RUN}))"  # file.txt, a=b, a@b, src/
    rf"){_RUN}*[\p{{Latin}}\d_\x00/=@$#%]"
    r"|\\(?!n)\w*|\*\*+|[<>{}|^~\u266a\u266b]"
)
# These give way to an accelerator. YouTube is a word, which a glossary may translate.
_NAME = regex.compile(
    r"&(?:amp;)?(?:[a-zA-Z]\w{1,30}|#\d{1,7}|#[xX][0-9a-fA-F]{1,6});"  # an entity, perhaps escaped once more
    r"|(?a:\b(?:\w+\(\)|(?:__|\w*?[^\W_]_+[^\W_]|[a-z]{2,}[A-Z]|(?:[A-Z][a-z]+){3})\w*))(?!\p{Latin})"
)
_SPACING = re.compile(r"(?<!\s)\s*[\t\r\n]\s*|\\n|(?<![.!?])  +|   +")
_MARK = re.compile(r"(?<![_&])(?:&amp;|[_&])(?=[^\W\d_])(?![a-zA-Z]+;)")
_MASKS = {"tag": "\x01", "choice": "\x02", "branch": "\x02", "choice_end": "\x02"}
MOST_SECONDS = 2.0  # that a user's expression may take on one text


class Span(NamedTuple):
    kind: str  # a key in `_scanner`, or else code, name or mark
    start: int
    text: str
    head: str = ""  # of the innermost choice that it is in, or belongs to

    @property
    def end(self) -> int:
        return self.start + len(self.text)


class Syntax(NamedTuple):
    """How a program reads a message."""

    is_printf: bool | None = None  # None unless a flag says
    numbers_arguments: bool = False  # as in %2$s
    doubles_percent: bool = False
    reserved: str = ""  # signs that cannot stand outside of a placeholder
    has_markup: bool = False
    plural_count: str = ""
    # An apostrophe starts a quotation anywhere in Java's MessageFormat, and in ICU before a sign of its syntax.
    quoting: Literal["java", "icu", "maybe icu", "none"] = "none"


def syntax_of(source: str, extra: Mapping[str, Any] | None = None) -> Syntax:
    """By gettext's format flags in `extra`, as in "fuzzy, c-format", or else by what the message shows."""
    message, flags = str((extra or {}).get(WHOLE_MESSAGE, source)), str((extra or {}).get("flags"))
    formats, spans = set(re.findall(r"([\w+-]+)-format", flags)), list(find_spans(message))
    is_printf = any(map(_PRINTF_FORMATS.fullmatch, formats)) if formats - {"i18next", "vue", "icu-message"} else None
    directives = "".join(span.text for span in spans if span.kind in ("printf", "percent"))
    shows_printf = bool(directives) and not re.search(r"%(?![\w%])", masked(message, spans))
    tags = [span for span in spans if span.kind == "tag" and span.text.endswith(">")]
    syntax = Syntax(
        is_printf=is_printf,
        numbers_arguments=bool(formats & {"c", "objc"}) and message == source,  # or they would not fit the rest
        doubles_percent=shows_printf if is_printf is None else is_printf,
        reserved="{}@|\\" if "vue" in formats else "{}" * ("{" in message or bool(formats & _BRACE_FORMATS)),
        has_markup=bool(tags or re.search(r"&#?\w+;", message)),
        plural_count=str((extra or {}).get(PLURAL_COUNT, "")),
    )
    if "icu-message" in formats or CHOICE.search(message):
        return syntax._replace(quoting="icu")
    may_quote = not formats and re.search(r"(?<![{$%])\{\w", message)
    if "java" in formats or (may_quote and "''" in message):
        return syntax._replace(quoting="java")
    return syntax._replace(quoting="maybe icu") if may_quote else syntax


def find_spans(text: str, syntax: Syntax = Syntax()) -> Iterator[Span]:  # noqa: B008
    """What a program reads, from left to right. A choice's branches are ordinary text, with spans of their own."""
    heads, at = [""], len(target_tag(text))
    while match := _scanner(syntax.is_printf, syntax.quoting, bool(heads[-1])).search(text, at):
        kind, at = str(match.lastgroup), match.end()
        heads += [match[0]] * (kind == "choice")
        if kind != "count" or not re.search(r",\s*select\s*,", heads[-1]):  # even inside a plural
            yield Span(kind, match.start(), match[0], heads[-1])
        if kind == "choice_end":
            heads.pop()


@cache
def _scanner(is_printf: bool | None, quoting: str, is_in_choice: bool) -> regex.Pattern[str]:
    quotes, selector = quoting in ("java", "icu"), r"\s*=?[\w.-]+\s*\{"
    # Unless a flag says so, "50% done" and "100%ig" hold no argument.
    directive = _DIRECTIVE % ("", "")
    guessed = rf"(?:\G|(?<!\d)){directive}|(?!%[-,']){directive}(?![A-Za-z])"
    patterns = {
        "quoted": quotes and r"''(*SKIP)(*FAIL)|'[{}#<](?:[^']|'')*+'?",
        "tag": _TAG,
        "variable": not is_printf and r"%\w{3,}%(?![\w%])|(?<![\w%])%%[A-Za-z]\w{2,}%%",
        "percent": is_printf is not False and "%%",
        "printf": guessed if is_printf is None else is_printf and _DIRECTIVE % (" <", "A-Zbkltwy"),
        "reference": r"\$t\((?:[^()]*\))?",  # of i18next, to another message
        "qt": r"(?:\G|(?<!\d))%L?[1-9]\d?(?!\d)",
        "choice": CHOICE.pattern + selector,
        "branch": is_in_choice and rf"\}}{selector}",
        "choice_end": is_in_choice and r"\}\s*\}",
        "count": is_in_choice and "#",
        "braces": _FIELD if quotes else rf"[$%]?{_FIELD}|'{_FIELD}'",  # in ICU, '{name}' would be no field
        SPACING: r"\r?\n|\\n",
    }
    return regex.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in patterns.items() if pattern))


def kept_spans(
    text: str,
    syntax: Syntax | None = None,
    terms: Sequence[str] = (),
    pattern: str | None = None,
    unreadable: Sequence[Place] = (),
) -> list[Span]:
    """All that `protect` keeps. Of two that overlap, what a program reads stays whole, and the other touches it."""
    parsed = [span for span in find_spans(text, syntax or syntax_of(text)) if span.kind != SPACING]
    hidden, start = masked(text, parsed), len(target_tag(text))
    code = [*(match.span() for match in _CODE.finditer(hidden, start)), *unreadable]
    code += [match.span() for match in _term_finder(tuple(terms)).finditer(text)]
    code += user_pattern(pattern).places(text) if pattern else []
    spans = [*parsed, *(Span("code", first, text[first:last]) for first, last in code)]
    parsed += (mark := accelerator_in(text, spans))
    names = (match.span() for match in _NAME.finditer(hidden))
    places = {
        SPACING: [match.span() for match in _SPACING.finditer(text)],
        "name": [(first, last) for first, last in names if not (mark and first <= mark[0].start < last)],
        "code": code,
        "": [(0, start), *((span.start, span.end) for span in parsed)],
    }
    kinds, at = [""] * len(text), 0
    for kind, ranges in places.items():
        for first, last in ranges:
            kinds[first:last] = [kind] * (last - first)
    for kind, run in groupby(kinds):
        first, at = at, at + len(list(run))
        parsed += [Span(kind, first, text[first:at])] * bool(kind)
    return sorted(parsed, key=lambda span: span.start)


class Expression:
    """A user's regular expression, which may be wrong or take for ever. `owner` names it in messages."""

    def __init__(self, pattern: str, owner: str) -> None:
        require(
            "\b" not in pattern,
            f"{owner} holds a backspace: between double quotes, YAML reads \\b as one. Use single quotes",
        )
        try:
            self._compiled = regex.compile(normalize("NFC", pattern))  # so that "ü" is one character on both sides
        except (regex.error, RecursionError) as error:
            raise InputError(f"{owner} is no regular expression: {error}") from error
        self._owner = owner

    def matches(self, text: str) -> list[str]:
        text = normalize("NFC", text)
        return [text[start:end] for start, end in self.places(text)]

    def places(self, text: str) -> list[tuple[int, int]]:
        return [match.span() for match in self._all(text)]

    def replaced(self, text: str, replacement: str, kept: Sequence[tuple[int, int]] = ()) -> str:
        """With each match replaced, unless it reaches into one of the places that are `kept`."""
        for match in reversed(self._all(text)):
            if not any(start < match.end() and match.start() < end for start, end in kept):
                text = text[: match.start()] + match.expand(replacement) + text[match.end() :]
        return text

    def check_replacement(self, replacement: str) -> None:
        try:
            regex.match(f"|{self._compiled.pattern}", "").expand(replacement)  # type: ignore[union-attr]
        except (regex.error, IndexError) as error:
            raise InputError(f"{replacement!r} cannot replace the matches of {self._owner}: {error}") from error

    def _all(self, text: str) -> list[regex.Match[str]]:
        try:
            return list(self._compiled.finditer(text, timeout=MOST_SECONDS))
        except TimeoutError:
            raise InputError(
                f"{self._owner} took over {MOST_SECONDS:g} seconds on {text!r:.60}. Avoid a repeat inside a repeat"
            ) from None


def substitute(text: str, find: Expression, replace: str) -> str:
    """A plain substitution, such as French spacing. It never touches a placeholder, a tag, an entity or an address."""
    if not find.matches(text):
        return text
    spans = [(span.start, span.end) for span in kept_spans(text) if span.kind != SPACING]
    return find.replaced(text, replace, spans)


def tag_pairs(spans: Sequence[Span]) -> dict[Span, Span]:
    """Each closing tag by its opening one. Pairs never cross: a tag that would, or is never closed, is in none."""
    pairs: dict[Span, Span] = {}
    opened: list[Span] = []
    for span in (span for span in spans if span.kind == "tag" and not span.text.endswith("/>")):
        if not closes(span):
            opened.append(span)
        elif places := [place for place, tag in enumerate(opened) if tag_name(tag) == tag_name(span)]:
            pairs[opened[places[-1]]] = span
            del opened[places[-1] :]
    return pairs


def closes(tag: Span) -> bool:
    return tag.text.startswith(("</", "&lt;/", "[/", "]"))


def tag_name(tag: Span) -> str:
    """A link has none."""
    return "".join(re.findall(r"^(?:<|&lt;|\[)/?([^\s/>=\]]*)", tag.text)).lower()


def target_tag(text: str) -> str:
    """That from which Marian and MADLAD learn the language. It is for the model, and so is no span."""
    return "".join(re.findall(r"^(?:>>\w+<<|<2[a-z]{2,3}(?:_\w+)?>) ?", text))


def marks_in(text: str, spans: Sequence[Span]) -> list[Span]:
    """What may mark an accelerator. XML writes its & as an entity."""
    hidden = masked(text, [span for span in spans if span.kind not in ("name", "mark")])
    return [Span("mark", match.start(), match[0]) for match in _MARK.finditer(hidden)]


def accelerator_in(text: str, spans: Sequence[Span] = ()) -> list[Span]:
    """A label's one mark, as in `_Open`, `E_xit` or `&File`, and not that in `file_name` or `R&D`."""
    if len(text) > LONGEST_LABEL or len(marks := marks_in(text, spans)) != 1:
        return []
    if re.search(r"_(?!\w)|^\w+\(\)", text[marks[0].end :]):  # Markdown's _emphasis_, or g_free()
        return []
    before, after = re.split(r"\W", text[: marks[0].start])[-1], re.split(r"\W", text[marks[0].end :])[0]
    # A name's parts are longer than one letter, but for C's size_t.
    parts_a_word = text[0].isupper() and (len(before) == 1 or (len(after) == 1 and after != "t"))
    is_inside = after.islower() and not text.endswith("\n") and (before[:1].isupper() or parts_a_word)
    return marks if is_inside or not before else []


def without_accelerator(text: str) -> str:
    """A label has one mark, which in a translation may stand anywhere. More are in names, such as max_file_size."""
    return _MARK.sub("", text) if len(_MARK.findall(text)) == 1 else text


def prose(text: str) -> str:
    """The words that a person reads: a space for each placeholder and tag and for code between backticks."""
    hidden = regex.sub(_BACKTICKS, "\0", masked(text, list(find_spans(text))))
    return without_accelerator(re.sub("[\0-\2]+", " ", hidden))


def masked(text: str, spans: Sequence[Span]) -> str:
    """As long as the text, with control characters for the spans."""
    characters = list(text)
    for span in spans:
        characters[span.start : span.end] = _MASKS.get(span.kind, "\0") * len(span.text)
    return "".join(characters)


@lru_cache(maxsize=8)
def user_pattern(pattern: str) -> Expression:
    return Expression(pattern, "protect_pattern")


@lru_cache(maxsize=8)
def _term_finder(terms: tuple[str, ...]) -> regex.Pattern[str]:
    return regex.compile(r"(?<!\w)\L<terms>(?!\w)", terms=[*filter(None, map(str.strip, terms)), "\0"])
