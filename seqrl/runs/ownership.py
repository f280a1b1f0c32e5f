"""Which files of a run's folder are seqrl's, and so may be replaced. All others are the user's.

Logs, reports and checkpoints show it by their content. The rest could be a user's copy or edit, so the ledger has it.
"""

import os
import re
import shutil
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path

from seqrl.errors import InputError, require
from seqrl.hf.folders import MODEL_FOLDER
from seqrl.runs import results
from seqrl.runs.atomic import append_text, replacing
from seqrl.runs.checkpoint import BEST_CHECKPOINT, FINE_TUNED_CHECKPOINT, LAST_CHECKPOINT, has_format, read_checkpoint
from seqrl.runs.ledger import Entry, add_to_ledger, file_entry, read_ledger

COMPLETE: Entry = ("complete",)  # the ledger also lists what release 0.1, which kept none, wrote into this folder
BEGINNINGS = {
    results.EXAMPLES_FILE: r'\Z|\{"split": "(val|test)", "step": \d+, "source": ',
    results.ALARMS_FILE: r'\Z|\{"step": \d+, "signal": ',
    results.ROLLOUTS_FILE: r'\Z|\{"step": \d+, "origin": ',
    results.REPORT_FILE: r"<!doctype html>\n(.*\n)*?<title>.* · seqrl</title>",
}
OUTPUTS = (results.OUTPUTS_FILE.format("*"), results.BEFORE_FILE.format("*"))


def is_run(root: Path) -> bool:
    with suppress(InputError):
        return bool(results.RunRecord.read(root))
    return False


def is_own(root: Path, name: str) -> bool:
    path = root / name
    if not path.is_file():
        return False
    if name in BEGINNINGS:
        return bool(re.match(BEGINNINGS[name], _beginning(path)))
    if name == results.RECORD_FILE:
        return is_run(root)
    if name == results.METRICS_FILE:
        columns = re.split("[\r\n]", _beginning(path))[0].split(",")
        return "step" in columns and columns == sorted(columns) and is_run(root)
    is_checkpoint = name in (BEST_CHECKPOINT, LAST_CHECKPOINT, FINE_TUNED_CHECKPOINT)
    if is_checkpoint and has_format(path, if_damaged=is_run(root)):
        return True
    ledger = read_ledger(root)
    return file_entry(name, path) in ledger or (COMPLETE not in ledger and name in set(_of_first_release(root)))


def own_files(root: Path, *patterns: str) -> list[Path]:
    paths = (path for pattern in patterns for path in sorted(root.glob(pattern)))
    return [path for path in paths if is_own(root, path.relative_to(root).as_posix())]


def own_model_files(root: Path) -> list[Path]:
    return [root / name for name in _model_names(root) if is_own(root, name)]


def check_free(root: Path, names: Iterable[str], advice: str = "choose another trainer.default_root_dir") -> None:
    """Refuse to go on if writing these would replace a file of the user's."""
    for name in names:
        require(
            not os.path.lexists(root / name) or is_own(root, name),
            f"{root / name} would be replaced, but is not as seqrl wrote it. Move it away, or {advice}",
        )


def check_model_free(root: Path) -> None:
    """A user may add files to seqrl's model, but a folder of the user's own is not filled."""
    folder, names = root / MODEL_FOLDER, _model_names(root)
    is_usable = folder.is_dir() and not folder.is_symlink() and (bool(names) or not any(folder.iterdir()))
    check_free(root, names if is_usable else [MODEL_FOLDER])


def append_to_log(path: Path, text: str) -> None:
    if os.path.lexists(path) and not is_own(path.parent, path.name):
        warnings.warn(f"{path} is not seqrl's log, so nothing is added to it.", stacklevel=1)
    else:
        append_text(path, text)


def complete_ledger(root: Path) -> None:
    """Call it before a run first writes. From then on, the ledger alone says which files are seqrl's."""
    if COMPLETE not in read_ledger(root):
        add_to_ledger(root, [file_entry(name, root / name) for name in _of_first_release(root)])
        add_to_ledger(root, [COMPLETE])


def _model_names(root: Path) -> list[str]:
    ledger = read_ledger(root)
    names = {entry[1] for entry in ledger if entry[:1] == ("file",)}
    names |= set() if COMPLETE in ledger else set(_of_first_release(root))
    return sorted(name for name in names if name.startswith(f"{MODEL_FOLDER}/"))


def _of_first_release(root: Path) -> Iterator[str]:
    """What release 0.1 has written, as far as that shows. Nothing tells its predictions from a user's text."""
    if is_run(root):
        config = results.config_path(root)
        if config.is_file() and re.fullmatch(r"# pytorch_lightning==.*\n([^#].*\n)*", _beginning(config)):
            yield config.name
        for path in (path for pattern in OUTPUTS for path in root.glob(pattern) if path.is_file()):
            if re.match(r'\{"source": .*"references": .*"extra": .*"translation": ', _beginning(path)):
                yield path.name
    if (root / BEST_CHECKPOINT).is_file():  # it is written with the model
        patterns = _saved_with_model(root)
        for path in filter(Path.is_file, (root / MODEL_FOLDER).rglob("*")):
            if any(fnmatch(path.relative_to(root / MODEL_FOLDER).as_posix(), pattern) for pattern in patterns):
                yield path.relative_to(root).as_posix()


def _saved_with_model(root: Path) -> list[str]:
    for name in (BEST_CHECKPOINT, LAST_CHECKPOINT):
        with suppress(InputError):
            export = read_checkpoint(root / name)["export"]
            weights = ["model.safetensors", "model-*-of-*.safetensors", "model.safetensors.index.json"]
            return ["*"] if export is None else [*export["files"], *weights]
    return []


def _beginning(path: Path) -> str:
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        return file.read(2**18)


@contextmanager
def replacing_model(root: Path) -> Iterator[Path]:
    """Replaces `model/`, but for the files that its user has added, such as a model card."""
    with replacing(root / MODEL_FOLDER) as new:
        yield new
        files = {
            f"{MODEL_FOLDER}/{path.relative_to(new).as_posix()}": path for path in new.rglob("*") if path.is_file()
        }
        check_free(root, files)
        if (root / MODEL_FOLDER).is_dir():
            outdated = set(own_model_files(root))
            shutil.copytree(
                root / MODEL_FOLDER,
                new,
                symlinks=True,
                ignore=lambda folder, names: [name for name in names if Path(folder, name) in outdated],
                dirs_exist_ok=True,
            )
        add_to_ledger(root, [file_entry(name, path) for name, path in files.items()])


def remove_model(root: Path) -> None:
    for path in own_model_files(root):
        path.unlink()
    for folder, _, _ in os.walk(root / MODEL_FOLDER, topdown=False):
        with suppress(OSError):  # it is not empty
            Path(folder).rmdir()


def note_name(root: Path) -> None:
    """A config inside a copied or moved run still calls it by a name that its folder has had."""
    names = {str(root), str(root.resolve()), *_folder_names(root)}
    add_to_ledger(root, [("folder", name) for name in names])


def was_called(root: Path, name: Path) -> bool:
    return not _folder_names(root).isdisjoint({str(name), str(name.resolve())})


def has_noted_name(root: Path) -> bool:
    """Release 0.1 noted none, so an edit of its config looks like a move."""
    return any(entry[:1] == ("folder",) for entry in read_ledger(root))


def _folder_names(root: Path) -> set[str]:
    names = {entry[1] for entry in read_ledger(root) if entry[:1] == ("folder",)}
    if not names and is_run(root):
        with suppress(InputError, KeyError, TypeError):
            return {str(Path(results.read_config(root)["trainer"]["default_root_dir"]).expanduser())}
    return names
