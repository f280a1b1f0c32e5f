"""An output appears whole or not at all, and replaces no input."""

import os
import resource
import signal
import stat
from pathlib import Path
from shutil import copytree

import pytest

from seqrl.api.files import write, write_bytes
from seqrl.api.translating.lines import PartialLines
from seqrl.errors import InputError

OUT = Path("out.txt")


@pytest.fixture(autouse=True)
def _old_output(_workplace):
    OUT.write_text("old\n")


def partials():
    return {path.name: path.read_text() for path in Path().glob("*.partial")}


def test_a_late_error_leaves_the_old_file_and_says_where_the_finished_lines_are(seqrl, refusal, command):
    Path("in.txt").write_text("a dog\nyes\nwe ran\n")
    finished = "".join(seqrl(command).out.splitlines(keepends=True)[:2])
    Path("in.txt").write_text("a dog\nyes\nwe ran\n" + "a b " * 99)
    message = refusal(f"{command} --buffer_size 2 --output {OUT} --overwrite")
    [(name, kept)] = partials().items()
    assert "in.txt:4" in message
    assert f"The first 2 line(s) are in {name}, and out.txt is left as it was" in message
    assert (OUT.read_text(), kept) == ("old\n", finished)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_does_the_same(number, caplog):
    def blocks():
        yield ["a"]
        assert signal.getsignal(number) != signal.SIG_DFL
        signal.raise_signal(number)

    before = signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
    with pytest.raises((SystemExit, KeyboardInterrupt)) as stop:
        PartialLines(OUT, "job").write(blocks())
    signal.signal(number, before)
    assert number == signal.SIGINT or stop.value.code == 128 + number
    assert "are in out.txt.job.partial" in caplog.text
    assert (OUT.read_text(), partials()) == ("old\n", {"out.txt.job.partial": "a\n"})


def test_a_hangup_stays_ignored_under_nohup():
    def blocks():
        yield ["a"]
        signal.raise_signal(signal.SIGHUP)

    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    write(blocks(), OUT)
    signal.signal(signal.SIGHUP, before)
    assert (OUT.read_text(), partials()) == ("a\n", {})


@pytest.mark.parametrize(("room", "kept"), [(10, {"out.txt.job.partial": "one\ntwo\n"}), (2, {})])
def test_a_full_disk_keeps_whole_lines_only(room, kept):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(InputError, match=r"cannot write to out\.txt") as failure:
            PartialLines(OUT, "job").write([["one", "two", "three"]])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert ("out.txt.job.partial" in str(failure.value)) == bool(kept)
    assert (OUT.read_text(), partials()) == ("old\n", kept)


def test_a_file_without_lines_leaves_no_piece():
    def blocks():
        yield b"PK\n\n"
        raise InputError("the disk is full")

    with pytest.raises(InputError, match=r"full$"):
        write_bytes(blocks(), OUT)
    assert (OUT.read_text(), partials()) == ("old\n", {})


def test_links_and_modes_stay():
    OUT.chmod(0o640)
    for link, target in (("link", OUT), ("dangling", Path("new.txt"))):
        Path(link).symlink_to(target)
        write([["a"]], Path(link))
        assert (Path(link).is_symlink(), target.read_text()) == (True, "a\n")
    assert stat.S_IMODE(OUT.stat().st_mode) == 0o640
    assert Path("new.txt").stat().st_mode == Path("val.en").stat().st_mode


def test_pipes_devices_and_descriptors_are_written_in_place():
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write([["a"], ["b"]], Path("pipe"))
        assert reader.read() == "a\nb\n"
    with OUT.open("a") as appended:
        write([["a"]], Path(f"/dev/fd/{appended.fileno()}"))
    assert (OUT.read_text(), Path("pipe").is_fifo(), partials()) == ("old\na\n", True, {})


def test_a_long_name_and_a_closed_folder_serve_too():
    write([["a"]], long := Path("ä" * 127))
    Path().chmod(0o555)
    try:
        write([["b"]], OUT)
    finally:
        Path().chmod(0o755)
    assert (long.read_text(), OUT.read_text()) == ("a\n", "b\n")


FILES = {
    "terms.tsv": "source\ttarget\ncat\tkatze\n",
    "options.yaml": "encoding: utf-8\n",
    "search.yaml": "beam_size: 2\n",
    "my_reward.py": "def zero(example, text):\n    return 0\n",
}
TRANSLATE = "translate --model run --input val.en --search.beam_size 2"
COMPARE = "compare val.de --source val.en --references val.de"


@pytest.mark.parametrize(
    "line",
    [
        f"{TRANSLATE} --output run/model/model.safetensors",
        f"{TRANSLATE} --output run/model/config.json",
        f"{TRANSLATE} --output link",
        f"{TRANSLATE} --model other --first.model [run/model] --output run/model/tokenizer.json",
        f"{TRANSLATE} --rerank TermAccuracy --rerank.glossary terms.tsv --output terms.tsv",
        f"{TRANSLATE} --rerank Function --rerank.function my_reward.zero --output my_reward.py",
        f"{TRANSLATE} --search search.yaml --output search.yaml",
        f"{COMPARE} --config options.yaml --csv options.yaml",
        f"{COMPARE} --rewards+=TermAccuracy --rewards.glossary terms.tsv --csv terms.tsv",
    ],
)
def test_no_input_is_replaced(refusal, tiny_folder, line):
    copytree(tiny_folder(), "run/model")
    Path("link").symlink_to("run/model/tokenizer_config.json")
    for name, content in FILES.items():
        Path(name).write_text(content)
    assert "is also an input" in refusal(line)


@pytest.mark.parametrize(
    "line",
    [
        f"{COMPARE} --csv",
        "check --requirements r.yaml --source val.en --hypotheses val.de --json",
        "report run --output",
    ],
)
def test_a_result_replaces_only_an_earlier_result(seqrl, refusal, fit, line):
    Path("r.yaml").write_text("- {rate: 1, guard: {class_path: Length, init_args: {max_length: 99}}}")
    if line.startswith("report"):
        seqrl(fit)
    assert "may hold somebody's work" in refusal(f"{line} {OUT}")
    assert OUT.read_text() == "old\n"
    for _ in range(2):
        seqrl(f"{line} result.gz")


def test_an_earlier_output_is_no_input(seqrl, command, tiny_folder):
    copytree(tiny_folder(), "model")
    for name in ("de", "model/out.txt"):
        Path(name).write_text("old\n")
        seqrl(f"{command} --model model --target_lang de --output {name} --overwrite")
        assert Path(name).read_text() != "old\n"
