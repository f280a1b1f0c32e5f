import subprocess
import sys

import pytest


def test_criteria_and_search_load_neither_lightning_nor_transformers():
    program = "import sys, seqrl.criteria, seqrl.search, seqrl.testing; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "torch" in loaded
    assert not {"transformers", "pytorch_lightning", "lightning"} & set(loaded)


def test_every_module_imports_without_the_extras():
    program = """
import importlib, pkgutil, sys
sys.modules.update(dict.fromkeys("soundfile soxr peft datasets lingua ctranslate2 trl lightning".split()))
import seqrl
for module in pkgutil.walk_packages(seqrl.__path__, "seqrl."):
    importlib.import_module(module.name)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_the_package_alone_loads_no_large_library_and_only_fit_loads_lightning():
    program = """
import sys, seqrl
assert not {"torch", "transformers", "jsonargparse"} & set(sys.modules)
seqrl.check, seqrl.translate
assert "pytorch_lightning" not in sys.modules
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def loaded_by(program, folder):
    """What a fresh process has imported after the program, which may exit."""
    (folder / "in.txt").write_text("Can you help?\nTake 2.\n")
    (folder / "out.txt").write_text("Kannst du helfen?\nNimm 3.\n")
    (folder / "terms.tsv").write_text("source\ttarget\nhelp\thelfen\n")
    (folder / "rules.yaml").write_text(
        "- {rate: 1, guard: Numbers}\n- {rate: 1, guard: {class_path: Terms, init_args: {glossary: terms.tsv}}}"
    )
    program = f"import atexit, os, sys, seqrl.cli; os.chdir({str(folder)!r})\n{program}"
    program = program.replace("\n", "\natexit.register(lambda: print(*sys.modules))\n", 1)
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    return result.stdout + result.stderr, set(result.stdout.split())


@pytest.mark.parametrize(
    ("program", "shown"),
    [
        (
            "seqrl.cli.main('check --requirements rules.yaml --input in.txt --hypotheses=out.txt --target_lang de "
            "--encoding utf-8 --json -'.split())",
            "numbers at 50.0%",
        ),
        ("print(seqrl.check('rules.yaml', 'in.txt', 'out.txt', target_lang='de'))", "numbers at 50.0%"),
        ("print(seqrl.check([lambda _, text: 'du' in text], ['a', 'b'], ['du', 'Sie']))", "lambda at 50.0%"),
        ("seqrl.cli.main(['init', 'new'])", "Wrote config.yaml"),
    ],
)
def test_check_without_a_model_and_init_load_no_large_library(program, shown, tmp_path):
    output, loaded = loaded_by(program, tmp_path)
    assert shown in output
    assert "seqrl.options" in loaded
    assert not {"torch", "transformers", "pytorch_lightning", "numpy"} & loaded


def test_a_class_that_is_not_loaded_yet_is_found_by_its_short_name(tmp_path):
    guard = {"class_path": "AtLeast", "init_args": {"reward": "ChrF", "threshold": 0.9}}
    output, loaded = loaded_by(f"print(seqrl.check([{guard}], [('a', 'ja'), ('b', 'nein')], ['ja', 'so']))", tmp_path)
    assert "chrf at 50.0%" in output
    assert "transformers.modeling_utils" not in loaded


def test_scoring_with_chrf_loads_no_model_code(tmp_path):
    line = "score --reward ChrF --source in.txt --references out.txt --hypotheses out.txt"
    output, loaded = loaded_by(f"seqrl.cli.main({line.split()})", tmp_path)
    assert "mean 1.000000" in output
    assert "torch" in loaded
    assert "transformers.modeling_utils" not in loaded
