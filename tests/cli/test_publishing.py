"""A model's folder, an export and a report hold nothing of the user's that they do not need."""

import json
import shutil
from pathlib import Path

import pytest
import transformers as hf
import yaml
from openpyxl import Workbook

from seqrl.data import Glossary
from seqrl.errors import InputError
from seqrl.records import Example
from seqrl.requirements import Requirement
from seqrl.requirements.files import REMEMBERED, read_requirements, remembered
from seqrl.requirements.findings import findings
from seqrl.rewards import Guard, Terms
from tests.cli.test_requirements import rule, write
from tests.requirements.test_requirements import store

SECRET = "falcon"  # it is in the names of the user's folders and files, and in whatever else is not to be seen


class Judge(Guard):
    def __init__(self, api_key: str = "", url: str = "", model: str = "", strictness: int = 1) -> None:
        self.name = "judge"

    def fires(self, example, hypothesis):
        return False


def leaks(*places):
    files = [path for place in map(Path, places) for path in (place, *place.rglob("*")) if path.is_file()]
    assert files
    return [path.name for path in files if SECRET in path.name or SECRET.encode() in path.read_bytes().lower()]


@pytest.fixture
def project(monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", SECRET)
    (folder := Path(SECRET).absolute()).mkdir()
    for name in ("train.en", "train.de", "val.en", "val.de"):
        shutil.copy(name, folder)
    return folder


def test_of_a_glossary_only_the_terms_are_kept(may_miss, fit, project):
    (project / f"{SECRET}.csv").write_text(f"English,German,comment\ndog,hund|köter,{SECRET} pays\n", "cp1252")
    book = Workbook()
    book.properties.creator = SECRET
    for sheet, row in ((book.active, ["cat", "katze"]), (book.create_sheet(SECRET), [SECRET, SECRET])):
        sheet.append(["source", "target"])
        sheet.append(row)
    book[SECRET].sheet_state = "hidden"
    book.save(project / f"{SECRET}.xlsx")
    (project / f"{SECRET}.txt").write_text("Sie\n")
    reading = {"columns": {"source": "English", "target": "German"}, "encoding": "cp1252"}
    write(
        rule(guard="Terms", glossary=f"{project}/{SECRET}.csv", **reading),
        rule(guard="Terms", glossary=f"{project}/{SECRET}.xlsx", name="sheet"),
        rule(guard="ForbiddenTerms", terms=f"{project}/{SECRET}.txt"),
    )
    said = [may_miss(f"{fit} --model.objective.requirements rules.yaml").out]
    said.append(may_miss("export run/checkpoints/last.ckpt --output exported").out)
    assert not leaks("run/model", "exported")
    assert not [*Path("run/model").glob("*.xlsx"), *Path("exported").glob("*.xlsx")]  # whose text a search cannot see
    assert all(text.count("a glossary's terms, and nothing else of it") == 2 for text in said)
    for folder in ("run", "exported"):
        table, sheet, forbidden = (requirement.guard for requirement in remembered(folder, trust_code=False))
        terms = [(term.sources, term.targets) for term in (*table.glossary.terms, *sheet.glossary.terms)]
        assert terms == [(("dog",), ("hund", "köter")), (("cat",), ("katze",))]
        assert forbidden.terms == ("Sie",)


def test_any_term_comes_back_as_it_was(tmp_path):
    Path("terms.tsv").write_text('source\ttarget\tcase\n=a\u2028b\t5" disk|x\\y\tsensitive\nno\tnull\t\n')
    store([Requirement(1, Terms("terms.tsv"))], tmp_path)
    [requirement] = remembered(".", trust_code=False)
    assert requirement.guard.glossary.terms == Glossary("terms.tsv").terms
    for damaged in ("", "[1]", "[[], [], false]", '[[1], ["a"], false]', '[["a"], [" "], false]'):
        Path("requirement-terms.terms.jsonl").write_text(damaged)
        with pytest.raises(InputError, match="damaged"):
            remembered(".", trust_code=False)


def test_an_export_of_release_0_2_loses_its_copy_of_the_glossary(seqrl):
    shutil.copytree(Path(__file__).parents[1] / "release/release_0_2", ".", dirs_exist_ok=True)
    out = seqrl("export run/checkpoints/best.ckpt --output exported").out
    assert not list(Path("exported").glob("*.tsv"))
    assert "a whole copy" not in out
    old, new = (findings(remembered(name, False), [Example("dog")] * 2, ["hund", "z"]) for name in ("run", "exported"))
    assert old == new


def test_a_guard_s_secrets_and_paths_are_left_out(tmp_path):
    guard = Judge(SECRET, f"https://{SECRET}.invalid", f"/home/{SECRET}/model", strictness=3)
    store([Requirement(1, guard)], tmp_path)
    assert not leaks(REMEMBERED)
    assert "strictness: 3" in Path(REMEMBERED).read_text()
    with pytest.raises(InputError, match="api_key was left out"):
        read_requirements(REMEMBERED)


@pytest.mark.parametrize("kind", ["t5", "marian", "m2m100", "fsmt", "llama"])
def test_no_model_tells_where_it_was_loaded_from(seqrl, fit, project, tiny_folder, kind):
    shutil.copytree(tiny_folder(kind), project / "start")
    flags = " --model.translator.source_lang en --model.translator.target_lang de" * (kind in ("m2m100", "fsmt"))
    seqrl(f"{fit} --model.translator.name {project}/start --trainer.default_root_dir {project}/run{flags}")
    seqrl(f"export {project}/run/checkpoints/best.ckpt --output exported")
    assert not leaks(project / "run/model", "exported")


def test_a_report_has_no_path_and_no_secret(seqrl, fit, project, tiny_folder, save_encoder):
    shutil.copytree(tiny_folder(), project / "start")
    shutil.copytree(save_encoder(hf.BertModel, max_position_embeddings=128), project / "encoder")
    logger = {"class_path": "CSVLogger", "init_args": {"save_dir": str(project), "name": SECRET, "version": 9876}}
    reward = {"class_path": "EmbeddingSimilarity", "init_args": {"model": f"{project}/encoder"}}
    config = {
        "model": {"translator": {"name": f"{project}/start"}, "objective": {"rewards": [reward]}},
        "data": {split: [f"{project}/{split}.en", f"{project}/{split}.de"] for split in ("train", "val")},
        "trainer": {"logger": logger, "default_root_dir": f"{project}/run"},
        "report": True,
    }
    Path("own.yaml").write_text(yaml.safe_dump(config))
    seqrl(f"{fit} --config own.yaml")
    shutil.copytree(project / "run", project / "copy")
    seqrl(f"report {project}/run {project}/copy --output both.html")
    assert not leaks(project / "run/report.html", "both.html")
    page = Path("both.html").read_text()
    assert all(text in page for text in ("run, copy", "embedding_similarity", "lr: 0.01", "CSVLogger"))
    assert "version" not in page.partition("<h2>Settings")[2]
    assert SECRET in json.dumps(json.loads((project / "run/run.json").read_text()))  # the search can find it
