"""Warns of options of reading that none of their files can use."""

import logging
import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from seqrl.data.readers.file_format import AUDIO_COLUMN, Fields, FileFormat, suffix_of
from seqrl.data.readers.tables import HUB, Table, is_table, name_of

log = logging.getLogger(__name__)

REASONS = {
    "columns": "only a table has columns, and the extension says what is one",
    "encoding": "it is for text files",
    "separator": "it is for .tsv and .csv files",
    "quoted": "it is for .tsv and .csv files",
}


@dataclass(frozen=True)
class Use:
    """A file, the roles that are read from it, and the options that it has its own values for."""

    file: Table
    roles: Collection[str] = ()
    own_options: Collection[str] = ()

    def takes(self, option: str) -> bool:
        name = name_of(self.file)
        if option in self.own_options:
            return False
        if os.path.isdir(name) or (suffix_of(name) == "" and "*" in name):  # noqa: PTH112, as it takes any text
            return True  # its files may be of any kind
        if option == "columns":
            return is_table(self.file) or suffix_of(name) == ".xlsx"
        if option == "encoding":
            return name == str(self.file) and not name.startswith(HUB) and suffix_of(name) not in (".parquet", ".xlsx")
        return suffix_of(name) in (".tsv", ".csv")


def warn_of_unused(format: FileFormat, uses: Iterable[Use], prefix: str = "") -> None:
    """One format may serve files of several kinds, so one file that takes an option is enough."""
    uses = list(uses)
    names = list(dict.fromkeys(name_of(use.file) for use in uses))
    files = ", ".join(names[:3]) + ", ..." * (len(names) > 3)
    named = [role for role, name in (format.columns or {}).items() if (role, name) != ("source", AUDIO_COLUMN)]
    for option, reason in REASONS.items():
        is_set = bool(named) if option == "columns" else getattr(format, option) != getattr(FileFormat, option)
        if is_set and uses and not any(use.takes(option) for use in uses):
            reason = "each corpus sets its own" if all(option in use.own_options for use in uses) else reason
            log.warning("%s%s has no effect on %s: %s.", prefix, option, files, reason)
    if read := list(dict.fromkeys(role for use in uses if use.takes("columns") for role in use.roles)):
        for role in named:
            if role not in read:
                log.warning("%scolumns.%s has no effect: the roles here are %s.", prefix, role, ", ".join(read))


def filled_roles(fields: Fields) -> set[str]:
    return {role for role, value in fields if value is not None and str(value).strip()}


def warn_of_absent(format: FileFormat, name: str) -> None:
    """`format` has the columns that no row of the table filled."""
    for role, column in (format.columns or {}).items():
        log.warning("columns.%s has no effect on %s, which has no text in %r.", role, name, column)
