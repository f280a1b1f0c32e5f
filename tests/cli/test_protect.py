import json
from pathlib import Path

import polib
import pytest

from seqrl.records import Example
from seqrl.rewards import Markup, Placeholders

SOURCES = ["the %s has %d\n", "a <b>cat</b> runs.\nthe dog %s", "{who} has {n, plural, one {# cat} other {# cats}}"]
SHORT = "--search.max_len_b 6 --keep_incomplete true"


def is_whole(source, text):
    return not any(guard.fires(Example(source), text) for guard in (Placeholders(), Markup()))


def write_po(name, pairs):
    catalogue = polib.POFile()
    catalogue.metadata = {"Content-Type": "text/plain; charset=UTF-8", "Language": "de"}
    catalogue.extend(polib.POEntry(msgid=source, msgstr=target) for source, target in pairs)
    catalogue.save(name)


@pytest.mark.parametrize("flags", ["", "--split_sentences"])
def test_a_catalogue_is_protected_unasked(seqrl, tiny_folder, flags):
    write_po("in.po", [(source, "") for source in SOURCES])
    seqrl(f"translate --model {tiny_folder()} --input in.po --output out.po {SHORT} {flags}")
    outputs = [entry.msgstr for entry in polib.pofile("out.po")]
    assert all(map(is_whole, SOURCES, outputs)), outputs
    assert outputs[2].startswith("{n, plural, one {")


def test_plain_text_is_not_and_a_warning_points_to_it(seqrl, tiny_folder):
    Path("in.jsonl").write_text(json.dumps({"source": "the {cat}"}))
    line = f"translate --model {tiny_folder()} --input in.jsonl {SHORT}"
    plain, protected = seqrl(line), seqrl(f"{line} --protect true")
    assert ("{cat}" in plain.out, "option protect" in plain.err) == (False, True)
    assert ("{cat}" in protected.out, "option protect" in protected.err) == (True, False)


def test_a_model_that_was_trained_on_catalogues_remembers_it(seqrl, fit):
    write_po("de.po", [(f"{word} %s", f"%s {word}") for word in ("cat", "dog", "the", "runs")])
    seqrl(f"{fit} --data.train de.po --data.val de.po --data.keep_overlap true --trainer.max_steps 1")
    assert json.loads(Path("run/model/config.json").read_text())["seqrl"]["protect"] is True
