import os
import shutil

import pytest
import torch

from seqrl.core.encoded import Encoded, Step, Stepper
from seqrl.models import HFTranslator
from tests.cli import conftest as cli
from tests.consumers.programs import HERE

_workplace, seqrl, may_miss = cli._workplace, cli.seqrl, cli.may_miss


@pytest.fixture(autouse=True)
def _programs():
    if not (shutil.which("msgfmt") and shutil.which("node") and (HERE / "node_modules").is_dir()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs gettext, Node.js and its packages: see .ci/run")


@pytest.fixture
def translate(seqrl, tiny_folder, monkeypatch):
    """Runs the command with a model that writes `script(text)`, given what `protect` leaves of a sentence."""

    def run(script, options):
        monkeypatch.setattr(HFTranslator, "encode", lambda self, batch, *_: Scripted(script, batch, self.vocabulary))
        return seqrl(f"translate --model {tiny_folder('byt5')} --device cpu --batch_size 512 {options}")

    return run


class Scripted(Encoded):
    def __init__(self, script, batch, vocabulary):
        self.batch, self.vocabulary = batch, vocabulary
        rows = zip(batch.source.tokens.tolist(), batch.source.lengths.tolist(), strict=True)
        self._outputs = vocabulary.tokenize(list(map(script, vocabulary.texts([row[:n] for row, n in rows]))))

    def start(self, rows_per_source, temperatures=None, attention=False):
        return Reciting(self._outputs, self.vocabulary, self.batch.source.tokens.size(1))

    def force(self, prefixes, temperatures=None):
        raise NotImplementedError


class Reciting(Stepper):
    """Writes a space where a rule bans the script's next byte."""

    def __init__(self, outputs, vocabulary, source_length):
        self._rest, self._vocabulary, self._source_length = outputs, vocabulary, source_length
        [[self._space]] = vocabulary.tokenize([" "])

    def advance(self, tokens, parents):
        rows = [self._rest[parent] or [self._vocabulary.eos] for parent in parents.tolist()]
        self._rest = [row[1:] for row in rows]
        logits = torch.zeros(len(rows), self._vocabulary.size)
        logits[:, self._space] = 20
        logits[range(len(rows)), [row[0] for row in rows]] = 40
        return Step(logits, torch.ones(len(rows), self._source_length))
