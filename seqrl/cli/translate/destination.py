"""What `translate` writes where. The output's name decides its format, and no text that is there is replaced."""

from collections import Counter
from pathlib import Path

from jsonargparse import Namespace

from seqrl.cli.output import check_output, has_content
from seqrl.data.catalogues.finding import files_of, is_catalogue, is_many
from seqrl.data.catalogues.opening import KINDS
from seqrl.data.catalogues.pairing import translated_name
from seqrl.data.readers.file_format import suffix_of
from seqrl.data.readers.plain_text import check_supported
from seqrl.data.readers.tables import HUB
from seqrl.errors import require


def chosen_format(options: Namespace) -> str:
    """`format` only settles what the names leave open."""
    source, target, given = options.input, options.output, options.format
    has_units = not source.startswith(HUB) and all(suffix_of(file) in KINDS for file in files_of(source).values())
    if given == "same" and not has_units:
        require(not source.startswith(HUB), "format same needs a file as the input, not a dataset")
        given = "text"  # plain text is the same as lines
    if suffix_of(target) not in KINDS or is_many(target):
        check_supported(target)
        is_filled = (is_catalogue(source) and suffix_of(target) != ".txt") or (is_many(source) and is_many(target))
        return str(given or ("same" if is_filled and has_units else "text"))
    possible = ["same"] if has_units and not is_many(source) and _is_alike(source, target) else []
    possible += ["jsonl"] if suffix_of(target) == ".jsonl" else []
    advice = "name a folder" if is_many(source) else "give it the input's extension"
    require(bool(possible), f"output: {source} cannot become a file like {target}: {advice}, or use .txt or .jsonl")
    require(given in (None, *possible), f"output: the name {target} stands for another format than {given}")
    return str(given or possible[0])


def outputs(options: Namespace) -> dict[Path, Path]:
    """With the format `same`, the file to write for each of the input's."""
    target, files = Path(options.output), files_of(options.input)
    if not is_many(options.input):
        require(suffix_of(target) != ".txt", f"output: the name {target} stands for another format than same")
        return dict.fromkeys(files, target)
    is_folder = options.output != "-" and (target.is_dir() or not target.exists())
    require(is_folder, f"output: {options.input} stands for several files, so name a folder to write them into")
    paths = {key: target / translated_name(key) for key in files}
    twice = [path for path, count in Counter(paths.values()).items() if count > 1]
    require(not twice, f"output: two inputs would both be written to {''.join(map(str, twice[:1]))}")
    return paths


def check(options: Namespace, inputs: list[str]) -> None:
    is_filled = options.format == "same"
    if options.output == "-" and not (is_filled and is_many(options.input)):
        return
    for key, path in outputs(options).items() if is_filled else [(Path(), Path(options.output))]:
        check_output(path, inputs)
        # Lines have no keys by which to tell whose translations they are, or of what.
        require(
            options.overwrite or not has_content(path) or (is_filled and _is_alike(key, path)),
            f"output: {path} exists, and may hold somebody's work. Name another output, or give --overwrite",
        )


def _is_alike(source: str | Path, target: str | Path) -> bool:
    ours, theirs = suffix_of(source), suffix_of(target)
    return ours == theirs or (KINDS.get(ours) is KINDS.get(theirs) and ours not in (".srt", ".vtt", ".csv", ".tsv"))
