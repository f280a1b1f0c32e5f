"""What was offered keeps working, and what was stored opens. A line leaves surface.txt only with an upgrade step."""

import inspect
import shutil
from itertools import pairwise
from pathlib import Path

import pytest
import yaml
from jsonargparse import ArgumentParser

from seqrl.criteria import Criterion
from seqrl.models import Translator
from seqrl.objective import Objective, PriceOptions
from seqrl.rewards import Guard, Reward
from seqrl.runs.results import read_metrics
from tests.cli.runs import contents, logged
from tests.release import surface

# Each has a run that was stopped, and an unbroken one's metrics.
STORED = {"0.1": "format1", "0.2": "release_0_2", "0.3": "release_0_3"}


def test_the_public_surface_is_the_snapshot(tiny_folder):
    promised, today = set(surface.SNAPSHOT.read_text().splitlines()), set(surface.surface(tiny_folder()))
    assert not promised - today, "programs may rely on these: restore them, or give an upgrade step in the changelog"
    assert not today - promised, "if these are to be public: python -m tests.release.surface"


def test_every_option_has_help():
    options = [(line, action) for line in surface.command_lines() for action in surface.options(line)]
    for name, thing in surface.public_objects():  # the classes that a config can name
        is_named = inspect.isclass(thing) and issubclass(thing, Reward | Guard | Criterion | Translator | Objective)
        if is_named and not inspect.isabstract(thing):
            (parser := ArgumentParser(add_help=False)).add_class_arguments(thing)
            options += [(name, action) for action in parser._actions]
    assert len(options) > 500
    assert not [(owner, action.dest) for owner, action in options if not (action.help or "").strip("<> ")]


@pytest.fixture(params=STORED)
def _stored(request):
    shutil.copytree(Path(__file__).with_name(STORED[request.param]), ".", dirs_exist_ok=True)


@pytest.mark.usefixtures("_stored")
def test_a_stored_run_goes_on_as_it_would_have(may_miss):
    before = read_metrics(Path("run"))
    may_miss("fit --config run/config.yaml --ckpt_path last")
    assert read_metrics(Path("run"))[: len(before)] == before
    prices = {key for row in before for key in row if key.startswith("train/multiplier/")}
    for column in ("train/ce_loss", "train/rl_loss", "val/ce_loss", *prices):
        expected, resumed = dict(logged(column, "unbroken")), dict(logged(column))
        assert resumed.keys() == expected.keys()
        if not prices:  # a run with requirements need not repeat the numbers of the mechanisms that are gone
            assert resumed == pytest.approx(expected, abs=1e-3)
        elif column in prices:  # each goes on from where it was
            assert all(abs(new - old) <= PriceOptions.step for old, new in pairwise(resumed.values()))
        assert max(expected) > before[-1]["step"]


@pytest.mark.usefixtures("_stored")
def test_every_command_opens_a_stored_run(seqrl, may_miss):
    stored = contents()
    seqrl("export run/checkpoints/best.ckpt --output exported")
    translate = "translate --input val.tsv --search.max_len_b 6 --keep_incomplete true --model"
    assert may_miss(f"{translate} exported").out == may_miss(f"{translate} run").out != ""
    assert "BLEU" in seqrl("compare run --split val").out
    assert "BLEU" in seqrl("validate --config run/config.yaml --ckpt_path best").out
    seqrl("report run --output page.html")
    assert yaml.safe_load(Path("run/config.yaml").read_text())["best"]["monitor"] in Path("page.html").read_text()
    assert contents() == stored


@pytest.mark.parametrize("_stored", ["0.2"], indirect=True)
@pytest.mark.usefixtures("_stored")
def test_a_stored_model_still_knows_its_requirements(seqrl):
    with pytest.raises(SystemExit, match=r"Missed: length .* no_z .* terms"):
        seqrl("check --model run --source val.tsv --search.max_len_b 6")


@pytest.mark.parametrize("_stored", ["0.3"], indirect=True)
@pytest.mark.usefixtures("_stored")
def test_a_stored_run_keeps_its_evaluator_as_it_was_refitted(seqrl):
    record = Path("run/evaluator/evaluator.json").read_bytes()
    seqrl("fit --config run/config.yaml --ckpt_path last")
    assert Path("run/evaluator/evaluator.json").read_bytes() == record  # a new evaluator would have other times
    column = "train/reward/classifier"
    assert dict(logged(column)) == pytest.approx(dict(logged(column, "unbroken")), abs=1e-4)
