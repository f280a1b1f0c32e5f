"""The files that a name stands for: itself, those in a folder, or those that match a pattern."""

import glob
import os
from pathlib import Path

from seqrl.data.readers.file_format import CATALOGUE_SUFFIXES, TABLE_SUFFIXES, suffix_of
from seqrl.data.readers.tables import HUB
from seqrl.errors import require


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
    formats = ", ".join((*CATALOGUE_SUFFIXES, *TABLE_SUFFIXES))
    problem = f"Cannot read {name}: it is a folder with no file in {formats}." if base == Path(name) else None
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
    known = (*CATALOGUE_SUFFIXES, *TABLE_SUFFIXES)
    return [file for file in files if not file.name.startswith("~$") and (not is_folder or suffix_of(file) in known)]
