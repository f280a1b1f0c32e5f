"""Opens the files that a name stands for, each as its extension says."""

import logging
from pathlib import Path

from seqrl.core.old_run import IS_OLD_RUN
from seqrl.data.catalogues.finding import files_of, is_many
from seqrl.data.catalogues.nested_json import NestedJson
from seqrl.data.catalogues.po import Po
from seqrl.data.catalogues.subtitles import Subtitles
from seqrl.data.catalogues.tables import Delimited, JsonLines, Parquet
from seqrl.data.catalogues.tmx import Tmx
from seqrl.data.catalogues.unit import Catalogue
from seqrl.data.catalogues.xliff import Xliff
from seqrl.data.catalogues.xlsx import Xlsx
from seqrl.data.readers.file_format import FileFormat, suffix_of
from seqrl.data.readers.languages import Pair
from seqrl.errors import require
from seqrl.languages import language_of, parse_code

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
    files = {}
    for key, path in files_of(name).items():
        require(suffix_of(path) in KINDS, f"{path} has no units: expected a name that ends in {', '.join(KINDS)}.")
        files[key] = KINDS[suffix_of(path)](path, format, languages)
    files = _of_one_language(files, str(name), languages[1]) if is_many(name) else files
    require(any(file.units for file in files.values()), f"{name} has no text to translate.")
    return files


def _of_one_language(files: dict[Path, Catalogue], name: str, wanted: str | None) -> dict[Path, Catalogue]:
    """A project keeps all its languages in one folder. Two varieties, such as de_CH and de_DE, count as two."""
    codes = {key: parse_code(file.language).tag.lower() for key, file in files.items() if file.language}
    if len(set(map(_variety, codes.values()))) < 2:
        return files
    has = f"{name} has translations into {', '.join(sorted(set(codes.values()))):.200}"
    code = parse_code(wanted or "").tag.lower()
    related = {other for other in codes.values() if language_of(other) == language_of(code)}
    require(not wanted or bool(related), f"{has}, but none into {wanted}.")
    is_named = code in related or ("-" in code and _variety(code) in related)
    chosen = {_variety(code)} if is_named else set(map(_variety, related))
    if IS_OLD_RUN.get():  # it took every variety that the code does not rule out
        chosen = {_variety(other) for other in codes.values() if other.startswith(code) or code.startswith(other)}
    is_settled = len(chosen) == 1 or IS_OLD_RUN.get()
    require(is_settled, f"{has}. Set target_lang to one of these, or choose files with a glob like '*/de.po'.")
    others = {key for key, other in codes.items() if _variety(other) not in chosen}
    if others:
        log.info("%s: leaving out %d file(s) whose translations are not into %s.", name, len(others), wanted)
    return {key: file for key, file in files.items() if key not in others}


def _variety(code: str) -> str:
    """de-de is the same as de."""
    return "-".join(dict.fromkeys(code.split("-")))
