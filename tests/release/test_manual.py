"""Runs every block of the guide, the how-tos and the notebook, in order, on tiny models."""

import json
import re
import shlex
import shutil
import string
import subprocess
from pathlib import Path

import pytest
import yaml

from seqrl.cli import main
from tests import tiny
from tests.cli.processes import launch
from tests.release.test_docs import CODE, ROOT, snippets

PAGES = [ROOT / "docs/guide.md", *sorted(ROOT.glob("docs/how-to/*.md"))]
FILE_NAME = re.compile(r"# (\w+\.(?:yaml|py))\n")  # a block that starts so is saved under that name
SHORT_SEARCH = ["--search.max_len_b=12"]
CATALOGUE = 'msgid ""\nmsgstr "Content-Type: text/plain; charset=UTF-8\\n"\n'


@pytest.fixture(scope="session")
def models(tmp_path_factory, tiny_folder):
    """Tiny ones, by the real ones' names. The translator can write all that the pages ask of it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiny, "PIECES", ["▁", *string.ascii_letters, *string.digits, *".,?!:-'€äöüßÄÖÜ", "▁Rad"])
        translator = tiny.save_tiny("t5", tmp_path_factory.mktemp("letters"))
    chat = shutil.copytree(tiny_folder("llama"), tmp_path_factory.mktemp("chat") / "model")
    config = chat / "config.json"
    config.write_text(re.sub(r'("max_position_embeddings": )\d+', r"\g<1>512", config.read_text()))
    return {"google-t5/t5-small": translator, "HuggingFaceTB/SmolLM2-135M-Instruct": str(chat)}


@pytest.fixture
def shrunk(models, shrink):
    return lambda text: shrink(re.sub("|".join(models), lambda name: models[name[0]], text))


def test_the_notebook_runs_from_top_to_bottom(shrunk):
    variables = {}
    for cell in json.loads((ROOT / "examples/notebook.ipynb").read_text())["cells"]:
        lines = cell["source"] if cell["cell_type"] == "code" else []
        for line in (line for line in lines if line.startswith("!")):
            run(line[1:], shrunk)
        code = "".join(line for line in lines if not line.startswith("!"))
        exec(compile(shrunk(code), "notebook.ipynb", "exec"), variables)
    assert len(list(Path("runs").glob("*/model/model.safetensors"))) == 2
    assert len(variables["after"]) == len(variables["test"])
    assert variables["checked"].rates.keys() == {"velo"}


def test_the_guide_shows_the_config_that_init_writes():
    [shown] = [code for _, code in CODE.findall(PAGES[0].read_text()) if code.startswith("# config.yaml")]
    assert yaml.safe_load(shown) == yaml.safe_load((ROOT / "seqrl/data/sample/polite/config.yaml").read_text())


def test_the_python_of_the_readme_is_a_block_that_runs_here():
    [code] = snippets(ROOT / "README.md")
    assert code in snippets(ROOT / "docs/how-to/python.md")


@pytest.mark.filterwarnings("ignore:.*(does not have many workers|logging interval)")
@pytest.mark.usefixtures("launched")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_runs_from_top_to_bottom(page, shrunk, monkeypatch, tmp_path):
    (tmp_path / "page").mkdir()
    monkeypatch.chdir(tmp_path / "page")
    if page.stem != "guide":
        run("seqrl init .", shrunk)
    write_catalogues()
    variables, ran = {}, 0
    for language, code in CODE.findall(page.read_text()):
        if name := FILE_NAME.match(code):
            Path(name[1]).write_text(shrunk(code))
        elif language == "python":
            exec(compile(shrunk(code), page.name, "exec"), variables)
        elif language == "sh":
            for line in code.replace("\\\n", "").splitlines():
                monkeypatch.chdir(line[3:]) if line.startswith("cd ") else run(line, shrunk)
        else:
            assert language == "text", f"nothing runs this block of {page.name}: {code}"
        ran += language in ("python", "sh")
    assert ran


def write_catalogues():
    """What the page on catalogues takes a team to have."""
    Path("po").mkdir()
    entry = '\n#, c-format\nmsgid "Open %s in the window {}"\nmsgstr "{}"\n'
    Path("po/de.po").write_text(CATALOGUE + "".join(entry.format(n, f"%s in {n} öffnen") for n in range(20)))
    Path("app.pot").write_text(CATALOGUE + entry.format("now", ""))


def run(line, shrunk):
    words = shlex.split(shrunk(line), comments=True)
    if words[0] != "seqrl":
        subprocess.run(line, shell=True, check=True)
        return
    command, words = words[1], words[1:] + quickly(words)
    if "--trainer.devices 2" in line:
        assert launch([" ".join(words)], ranks=2) in ([0, 0], [3, 0]), Path("stderr0").read_text()
        return
    try:
        main(words)
    except SystemExit as stop:
        is_verdict = str(stop.code).startswith(("Missed", "The audit failed"))  # as it is for a random model
        if not ((command in ("check", "audit") and is_verdict) or stop.code == 3):
            raise
    if command == "init" and "rewrite" in words:
        for path in Path(words[1]).glob("*.t[sx][vt]"):
            path.write_text("".join(path.read_text().splitlines(keepends=True)[: 41 if path.stem == "labelled" else 9]))
    elif command == "init":
        shorten(Path(words[1]), shrunk)


def quickly(words):
    """Options that make a command short. A run that resumes gets one more step."""
    steps = 5 if "--ckpt_path" in words else 4  # of which the rewards get one
    fit = [f"trainer.max_steps={steps}", "model.objective.max_decoding_len=5", "decoding.search.max_len_b=5"]
    if words[1] == "fit":
        own = fit[:1] if "evaluator.yaml" in words else [*fit, "data.batch_size=4"]
        return [f"--{option}" for option in own] + ["--report=false", "--trainer.enable_progress_bar=false"]
    if words[1] == "sweep":
        return [word for option in fit for word in ("--vary", *option.split("="))]
    cuts = ["--keep_incomplete=true"] * (words[1] == "translate")
    return [*SHORT_SEARCH, *cuts] * (words[1] in ("translate", "check") and "--model" in words)


def shorten(folder, shrunk):
    """Keeps the rows to which the pages' rules apply. The audit and the comparison need all of val.tsv."""
    header, *rows = (folder / "train.tsv").read_text().splitlines(keepends=True)
    kept = [row for sign in ("bike", "you", "euros", r"\?\t") for row in [r for r in rows if re.search(sign, r)][:3]]
    (folder / "train.tsv").write_text("".join([header, *kept]))
    (folder / "config.yaml").write_text(shrunk((folder / "config.yaml").read_text()))
