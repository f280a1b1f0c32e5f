"""Translation memories."""

import codecs
import logging
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from lxml import etree

from seqrl.core.old_run import IS_OLD_RUN
from seqrl.data.readers.file_format import DRAFT, NOTE_COLUMN, Fields, FileFormat
from seqrl.data.readers.languages import LanguagePicker
from seqrl.data.readers.lines import opened
from seqrl.errors import InputError, require

log = logging.getLogger(__name__)

XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
BY_MACHINE = "MT!"  # the author by which translation tools know such a text
BLOCK = 2**16  # bytes
DECLARED = re.compile(rb"""<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""")
# XML forbids most control characters, but tools write them where the text came from Word. They pass the parser as
# Unicode's 32 noncharacters, which are meant for such use.
FORBIDDEN = {*range(32)} - {0x09, 0x0A, 0x0D}
FIRST_STAND_IN = 0xFDD0
STAND_IN = re.compile(r"[\ufdd0-\ufdef]|&#x(FD[DE][0-9A-F]);")  # in CDATA, a reference stays as written
CONTROL = re.compile(rb"[\x01-\x08\x0b\x0c\x0e-\x1f]")
REFERENCE = re.compile(rb"&(\0?)#\1(?:x\1((?:[0-9a-fA-F]\1){1,4})|((?:\d\1){1,4}));")  # with the NULs of UTF-16
WORD_HYPHENS = {0x1E: "-", 0x1F: ""}  # the non-breaking and the optional one
BREAK = re.compile(r"(x-)?(lb|pb|cb|br|tab|line-?break)", re.IGNORECASE)  # types of an inline code


def read_tmx(path: Path, format: FileFormat, pick: LanguagePicker) -> Iterator[tuple[int, Fields]]:
    """Each translation unit's line and texts. Several texts in the target's language are several references."""
    source_lang, units, mended, first = None, 0, 0, ""
    for element in _elements(path, None if format.encoding == FileFormat.encoding else format.encoding):
        if etree.QName(element).localname == "header":
            source_lang = element.get("srclang")
            continue
        units, origin = units + 1, f"{path}:{element.sourceline}"
        (_, variants), (_, translations) = pick(_variants(element), origin, source_lang)
        confirmed = [variant for variant in translations if not is_draft(variant.attrib) or IS_OLD_RUN.get()]
        sources, targets = list(map(_segments, variants)), list(map(_segments, confirmed or translations))
        require(len(set(sources)) <= 1, f"{origin}: the unit has two texts in the source's language.")
        texts = ["".join(sources[:1]), *targets]
        if found := STAND_IN.search("".join(texts)):
            mended, first = mended + 1, first or f"U+{_control(found):04X} in {origin}"
            texts = [STAND_IN.sub(lambda found: WORD_HYPHENS.get(_control(found), " "), text) for text in texts]
        marks = [(NOTE_COLUMN, DRAFT)] if translations and not confirmed else []
        yield element.sourceline, [("source", texts[0]), ("target", texts[1:]), *marks]
        element.clear()
        while element.getprevious() is not None:  # or the tree would grow with the file
            del element.getparent()[0]
    require(units > 0, f"{path} has no translation unit.")
    if mended:
        log.warning(
            "%d unit(s) have control characters that XML forbids, such as %s. Word's optional hyphen is left out, "
            "its non-breaking one is read as a hyphen, and any other as a space.",
            *(mended, first),
        )


def is_draft(attributes: Mapping[str, str]) -> bool:
    """Whether a machine was the last to write a variant."""
    return (attributes.get("changeid") or attributes.get("creationid")) == BY_MACHINE


def _elements(path: Path, encoding: str | None) -> Iterator[Any]:
    """Without `encoding`, the parser follows the file's own. No entity is fetched from outside the file."""
    options: dict[str, Any] = {"resolve_entities": "internal", "no_network": True, "remove_comments": True}
    parser = etree.XMLPullParser(tag=("{*}header", "{*}tu"), encoding=encoding and "utf-8", remove_pis=True, **options)
    try:
        for number, block in enumerate(_blocks(path, encoding)):
            parser.feed(_with_stand_ins(block if number or encoding else _with_possible_declaration(block, path)))
            yield from (element for _, element in parser.read_events())
        parser.close()
        yield from (element for _, element in parser.read_events())
    except UnicodeError as error:
        raise InputError(f"{path}: the text is not {encoding} ({error}). Set encoding.") from None
    except etree.XMLSyntaxError as error:
        advice = " Set encoding." * ("encoding" in str(error.msg).lower())
        raise InputError(f"{path}:{error.lineno}: invalid XML ({str(error.msg).splitlines()[0]}).{advice}") from None


def _blocks(path: Path, encoding: str | None) -> Iterator[bytes]:
    """Not lines, as a whole file may be one. No block ends inside a character reference."""
    with opened(path) as file:
        stream, rest = codecs.EncodedFile(file, "utf-8", encoding) if encoding else file, b""
        while block := stream.read(BLOCK):
            block = rest + block
            end = len(block) if (start := block.rfind(b"&", -16)) < 0 else start
            yield block[:end]
            rest = block[end:]
        yield rest


def _with_possible_declaration(head: bytes, path: Path) -> bytes:
    """An editor that saves a file anew leaves its declaration. One that is spelled in single bytes is not UTF-16."""
    if not (declared := DECLARED.match(head)) or re.fullmatch(rb"(?i)utf-?8", declared[1]):
        return head
    if re.match(rb"(?i)utf-?16|ucs|unicode", declared[1]):
        return head[: declared.start(1)] + b"utf-8" + head[declared.end(1) :]
    log.warning(
        "%s is read as %s, which it declares. If it was saved as UTF-8, set encoding to utf8, without a hyphen.",
        *(path, declared[1].decode()),
    )
    return head


def _with_stand_ins(block: bytes) -> bytes:
    def for_reference(found: re.Match[bytes]) -> bytes:
        code = int((found[2] or found[3]).replace(b"\0", b""), 16 if found[2] else 10)
        return _stand_in(code, found[1]) if code in FORBIDDEN else found[0]

    block = REFERENCE.sub(for_reference, block)
    # In UTF-16 such a byte may be half of a letter, so the parser is left to name a bare control character.
    return block if b"\0" in block else CONTROL.sub(lambda found: _stand_in(ord(found[0])), block)


def _stand_in(code: int, padding: bytes = b"") -> bytes:
    return padding.join(bytes([byte]) for byte in b"&#x%X;" % (FIRST_STAND_IN + code))


def _control(stand_in: re.Match[str]) -> int:
    return (int(stand_in[1], 16) if stand_in[1] else ord(stand_in[0])) - FIRST_STAND_IN


def _variants(unit: Any) -> dict[str, list[Any]]:
    by_language: dict[str, list[Any]] = {}
    for variant in unit.iterfind("{*}tuv"):
        by_language.setdefault(variant.get(XML_LANG) or variant.get("lang", ""), []).append(variant)
    return by_language


def _segments(variant: Any) -> str:
    return "".join(map(_text, variant.iterfind("{*}seg")))


def _text(segment: Any) -> str:
    """An inline code becomes the markup that it stands for. A placeholder without any keeps its neighbours apart."""
    text, gaps = "", []
    for event, element in etree.iterwalk(segment, events=("start", "end")):
        if event == "end":
            text += "" if element is segment else element.tail or ""
        elif element.text or len(element):
            text += element.text or ""
        elif etree.QName(element).localname == "ph":
            gaps.append((len(text), bool(BREAK.fullmatch(element.get("type", "")))))
    for place, is_break in reversed(gaps):
        if place and re.match(r"\S\S" if is_break else r"\w\w", text[place - 1 : place + 1]):
            text = f"{text[:place]} {text[place:]}"
    return text
