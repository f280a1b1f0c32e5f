"""Files to examples."""

import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path

from seqrl.data.catalogues.opening import files_of, is_catalogue, is_many
from seqrl.data.catalogues.pairing import Units
from seqrl.data.catalogues.tables import is_noted
from seqrl.data.catalogues.tmx import read_tmx
from seqrl.data.catalogues.unit import Drafts
from seqrl.data.readers.file_format import (
    CORPUS_ROLES,
    DRAFT,
    NOTE_COLUMN,
    Columns,
    FileFormat,
    check_first_line,
    check_supported,
    suffix_of,
)
from seqrl.data.readers.languages import Pair
from seqrl.data.readers.lines import stream_lines
from seqrl.data.readers.tables import Table, is_table, name_of, read_table, to_example
from seqrl.data.readers.unused_options import Use, filled_roles, warn_of_absent, warn_of_unused
from seqrl.errors import InputError, require
from seqrl.records import Example

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Corpus:
    """One of several corpora. What it leaves open comes from the data's and the translator's options.

    Args:
        files: One table, catalogue, folder or glob; or aligned files: the source, then its references.
        name: Its name in the logs, as in val/bleu/NAME. The default is its number.
        weight: Its share of the training examples, relative to the others' weights. By default its size.
        source_prefix: Text put before each source.
        source_lang: The source's language code.
        target_lang: The target's language code.
        documents: A file with the id of each example's document, one on each line.
        columns: A table's column for each role.
        encoding: That of its text files.
        separator: What stands between a table's cells.
        quoted: Whether quotation marks wrap a table's cells.
    """

    files: str | list[str]
    name: str | None = None
    weight: float | None = None
    source_prefix: str | None = None
    source_lang: str | None = None
    target_lang: str | None = None
    documents: str | None = None
    columns: Columns | None = None
    encoding: str | None = None
    separator: str | None = None
    quoted: bool | None = None

    def stream(
        self, format: FileFormat, languages: Pair = (None, None), audio: bool = False, unfinished: bool = False
    ) -> Iterator[Example]:
        source, *references = self.files if isinstance(self.files, list) else [self.files]
        languages = self.source_lang or languages[0], self.target_lang or languages[1]
        format = format.with_options(vars(self))
        examples = stream_corpus(source, references, format.for_audio() if audio else format, languages, unfinished)
        for example in with_documents(examples, self.documents, format.encoding):
            example.corpus, example.source_prefix = self.name or "", example.source_prefix or self.source_prefix
            example.source_lang = example.source_lang or languages[0]
            example.target_lang = example.target_lang or languages[1]
            yield example


def uses_of(corpus: Corpus, roles: Collection[str] = CORPUS_ROLES) -> list[Use]:
    """Its files, for a check of the options that it leaves open."""
    its_options = [option for option in vars(FileFormat()) if getattr(corpus, option) is not None]
    files = corpus.files if isinstance(corpus.files, list) else [corpus.files]
    return [Use(file, roles, its_options) for file in [*files, *filter(None, [corpus.documents])]]


def with_documents(examples: Iterator[Example], path: str | None, encoding: str) -> Iterator[Example]:
    """The examples with the document ids in a file, if there is one."""

    def joined(path: str) -> Iterator[Example]:
        for number, (example, line) in enumerate(zip_longest(examples, stream_lines(Path(path), encoding)), start=1):
            if example is None:
                require(not line.strip(), f"{path}:{number}: there are more document ids than examples.")
                continue
            require(line is not None, f"{path} ends before {example.origin}, which has no document id.")
            example.document = line.strip()
            yield example

    return examples if path is None else joined(path)


def read_corpus(
    path: Table, target_path: str | Path | Sequence[str | Path] | None = None, format: FileFormat = FileFormat()
) -> list[Example]:
    """Read a table with `source` and `target`, or plain text with one sentence per line.

    `target_path` is one or several files of references, aligned line by line with the plain text in `path`.
    Blank lines of plain text keep their place, as examples with an empty source. Blank references are left out.
    A catalogue, such as a PO or XLIFF file, gives its finished units. A folder or a glob gives those of all its files.
    """
    targets = [target_path] if isinstance(target_path, str | Path) else target_path or []
    examples = list(stream_corpus(path, targets, format))
    warn_of_unused(format, [Use(file, CORPUS_ROLES) for file in (path, *targets)])
    return examples


def stream_corpus(
    path: Table,
    targets: Sequence[str | Path],
    format: FileFormat,
    languages: Pair = (None, None),
    unfinished: bool = False,
) -> Iterator[Example]:
    """`unfinished` keeps those units of a catalogue that have no finished translation, and rows with seqrl's drafts."""
    if is_catalogue(name := name_of(path)) and isinstance(path, str | Path):
        units = Units(name, format, languages)
        return iter(units.examples(targets)) if unfinished else units.corpus(targets)
    parts = _aligned_files(name, targets) if is_many(name) and isinstance(path, str | Path) else [(path, targets)]
    streams = [_from_files(source, references, format, languages) for source, references in parts]
    return _without_drafts(chain.from_iterable(streams), name, unfinished)


def _without_drafts(rows: Iterable[Example], name: str, keeps_sources: bool) -> Iterator[Example]:
    """Numbers the rows. seqrl's own translations are no references."""
    kept, drafts, first = 0, 0, ""
    for row in rows:
        if is_noted(row):
            row.references = []
            if not keeps_sources:
                drafts, first = drafts + 1, first or row.origin
                continue
        row.id, kept = kept, kept + 1
        yield row
    if drafts:
        require(kept > 0, f"Every translation in {name} is a machine's draft, which a person must confirm first.")
        numbers = f"{drafts:,} of {drafts + kept:,}"
        log.warning("Leaving out %s rows of %s, which are a machine's drafts. The first is %s.", numbers, name, first)


def _aligned_files(name: str, targets: Sequence[str | Path]) -> Iterator[tuple[Path, list[Path]]]:
    """Each file of a folder or glob, with the references that differ from it only in their extension or folder."""
    columns = [files_of(side) for side in (name, *targets)]
    stems = [[Path(str(key).removesuffix(".gz")).with_suffix("") for key in files] for files in columns]
    for target, its_stems in zip(targets, stems[1:], strict=True):
        odd = "".join(map(str, sorted(set(its_stems) ^ set(stems[0]))[:1]))
        require(its_stems == stems[0], f"The files of {name} and {target} do not pair up by their names. {odd}".strip())
    return ((source, others) for source, *others in zip(*(files.values() for files in columns), strict=True))


def _from_files(path: Table, targets: Sequence[str | Path], format: FileFormat, languages: Pair) -> Iterator[Example]:
    for file in (path, *targets):
        check_supported(name := name_of(file))
        require(
            not targets or not is_table(file),
            f"{name}: give a table alone, or several as [{{files: a.tsv}}, {{files: b.tsv}}]. "
            "A list of files is plain text: sources, then references.",
        )
    if is_table(path):
        return _from_table(path, format.only(*CORPUS_ROLES), languages)
    return _from_aligned([Path(name_of(file)) for file in (path, *targets)], format)


def _from_table(table: Table, format: FileFormat, languages: Pair) -> Iterator[Example]:
    name, example, has_references = name_of(table), None, False
    is_delimited = suffix_of(name) in (".tsv", ".csv")
    absent, drafts = set(format.columns or ()), Drafts(Path(name)) if is_delimited else ()
    is_memory = suffix_of(name) == ".tmx"
    rows = read_tmx(Path(name), format, languages) if is_memory else read_table(table, format, languages=languages)
    for index, (line, fields) in enumerate(rows):
        example = to_example(fields, index, f"{name}:{line}")
        if example.references and example.references[0] in drafts:
            example.extra = {**example.extra, NOTE_COLUMN: DRAFT}
        has_references = has_references or bool(example.references)
        if absent:
            absent -= filled_roles(fields)
        yield example
    require(example is not None, f"{name} has a header but no rows." if is_delimited else f"{name} is empty.")
    wanted = format.column("target")
    require(has_references or wanted == "target", f"{name} has no text in a {wanted!r} column.")
    warn_of_absent(format.only(*absent), name)


def _from_aligned(paths: Sequence[Path], format: FileFormat) -> Iterator[Example]:
    name, unseen = str(paths[0]), set(range(len(paths)))  # the files that have shown no text yet
    for index, lines in enumerate(zip_longest(*(stream_lines(path, format.encoding) for path in paths))):
        if None in lines:
            if any(line and line.strip() for line in lines):  # blank ones after a file's end shift nothing
                raise _unequal_lengths(paths, format.encoding)
            continue
        if unseen:
            for place in sorted(unseen):
                check_first_line(lines[place], f"{paths[place]}:{index + 1}", format)
            unseen = {place for place in unseen if not lines[place].strip()}
        references = list(filter(str.strip, lines[1:]))
        yield Example(lines[0] if lines[0].strip() else "", references, {}, index, f"{name}:{index + 1}")
    if unseen:
        raise InputError(f"{paths[min(unseen)]} is empty.")


def _unequal_lengths(paths: Sequence[Path], encoding: str) -> InputError:
    counts = [sum(1 for _ in stream_lines(path, encoding)) for path in paths]
    other, count = next(pair for pair in zip(paths, counts, strict=True) if pair[1] != counts[0])
    return InputError(f"Aligned files differ in length: {paths[0]} has {counts[0]} lines and {other} has {count}.")
