"""Opens the files that a name stands for, each as its extension says."""

import logging
from pathlib import Path

from seqrl.data.catalogues.finding import files_of, is_many
from seqrl.data.catalogues.locales import parts_of
from seqrl.data.catalogues.markup.tmx import Tmx
from seqrl.data.catalogues.markup.xliff import Xliff
from seqrl.data.catalogues.nested_json import NestedJson
from seqrl.data.catalogues.po import Po
from seqrl.data.catalogues.subtitles import Subtitles
from seqrl.data.catalogues.tables.delimited import Delimited
from seqrl.data.catalogues.tables.records import JsonLines, Parquet
from seqrl.data.catalogues.tables.xlsx import Xlsx
from seqrl.data.catalogues.unit import Catalogue
from seqrl.data.readers.file_format import FileFormat, suffix_of
from seqrl.data.readers.languages import Pair
from seqrl.errors import require

log = logging.getLogger(__name__)

KINDS: dict[str, type[Catalogue]] = {
    **dict.fromkeys((".po", ".pot"), Po),
    **dict.fromkeys((".xlf", ".xliff", ".sdlxliff", ".mqxliff"), Xliff),
    **dict.fromkeys((".srt", ".vtt"), Subtitles),
    **dict.fromkeys((".csv", ".tsv"), Delimited),
    ".json": NestedJson,
    ".xlsx": Xlsx,
    ".tmx": Tmx,
    ".jsonl": JsonLines,
    ".parquet": Parquet,
}


def open_catalogues(name: str | Path, format: FileFormat, languages: Pair = (None, None)) -> dict[Path, Catalogue]:
    """By their path within a folder or glob. Of files in several target languages, those in the wanted one."""
    found = {}
    for key, path in files_of(name).items():
        require(suffix_of(path) in KINDS, f"{path} has no units: expected a name that ends in {', '.join(KINDS)}.")
        found[key] = KINDS[suffix_of(path)](path, format, languages)
    found = _of_one_language(found, str(name), languages[1]) if is_many(name) else found
    require(any(one.units for one in found.values()), f"{name} has no text to translate.")
    return found


def _of_one_language(found: dict[Path, Catalogue], name: str, wanted: str | None) -> dict[Path, Catalogue]:
    """A project keeps all its languages in one folder."""
    codes = {key: [part.lower() for part in parts_of(one.language)] for key, one in found.items() if one.language}
    named = ", ".join(sorted({"-".join(code) for code in codes.values()}))
    if wanted and len({tuple(code) for code in codes.values()}) > 1:
        own = [part.lower() for part in parts_of(wanted)]
        others = [key for key, code in codes.items() if any(a != b for a, b in zip(code, own, strict=False))]
        require(len(others) < len(codes), f"{name} has translations into {named:.200}, but none into {wanted}.")
        if others:
            log.info("%s: leaving out %d file(s) whose translations are not into %s.", name, len(others), wanted)
        found = {key: one for key, one in found.items() if key not in others}
        codes = {key: code for key, code in codes.items() if key in found}
    require(
        len({code[0] for code in codes.values()}) < 2,
        f"{name} has translations into {named:.200}. Set target_lang, or choose files with a glob like '*/de.po'.",
    )
    if len(variants := {"-".join(code) for code in codes.values() if code[1:]}) > 1:
        log.warning("%s mixes %s. To take one, set target_lang to it.", name, ", ".join(sorted(variants)))
    return found
