"""Finds the files that a name stands for, which may be a folder or a glob, and opens each as its extension says."""

import glob
import logging
import os
from pathlib import Path

from seqrl.core.old_run import IS_OLD_RUN
from seqrl.data.catalogues.nested_json import NestedJson
from seqrl.data.catalogues.po import Po
from seqrl.data.catalogues.subtitles import Subtitles
from seqrl.data.catalogues.tables import Delimited, JsonLines, Parquet
from seqrl.data.catalogues.tmx import Tmx
from seqrl.data.catalogues.unit import Catalogue
from seqrl.data.catalogues.xliff import Xliff
from seqrl.data.catalogues.xlsx import Xlsx
from seqrl.data.readers.file_format import CATALOGUE_SUFFIXES, FileFormat, suffix_of
from seqrl.data.readers.languages import Pair
from seqrl.data.readers.tables import HUB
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


def is_catalogue(name: str | Path) -> bool:
    """Whether it is a PO, XLIFF, subtitle, JSON or XLSX file, or a folder or glob that has one. It never raises."""
    files = paths_of(str(name))
    return not str(name).startswith(HUB) and any(suffix_of(file) in CATALOGUE_SUFFIXES for file in files)


def is_many(name: str | Path) -> bool:
    """Whether it is a folder or a glob. A file that has such a name is itself."""
    name = str(name)
    is_pattern = any(mark in name for mark in "*?[") and not os.path.lexists(name)
    return not name.startswith(HUB) and (is_pattern or os.path.isdir(name))  # noqa: PTH112, as it takes any text


def files_of(name: str | Path) -> dict[Path, Path]:
    """In order of their names, by their path from the folder, or from the last folder before a glob's first mark."""
    if not is_many(name):
        return {Path(Path(name).name): Path(name)}
    files, base = _matches(name), Path(name)
    while is_many(base) and not base.is_dir():
        base = base.parent
    problem = f"Cannot read {name}: it is a folder with no file in {', '.join(KINDS)}." if base == Path(name) else None
    require(bool(files), problem or f"Cannot read {name}: no file matches it.")
    return {file.relative_to(base): file for file in files}


def paths_of(name: str) -> list[str]:
    """The name, or the files that it stands for if there are any."""
    return (list(map(str, _matches(name))) if is_many(name) else []) or [name]


def _matches(name: str | Path) -> list[Path]:
    """Hidden files are passed over, and so are those by which Excel marks an open workbook."""
    is_folder = os.path.isdir(name)  # noqa: PTH112
    pattern = f"{glob.escape(str(name))}/**" if is_folder else str(name)
    files = sorted(filter(Path.is_file, map(Path, set(glob.glob(pattern, recursive=True)))))  # noqa: PTH207
    return [file for file in files if not file.name.startswith("~$") and (not is_folder or suffix_of(file) in KINDS)]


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
