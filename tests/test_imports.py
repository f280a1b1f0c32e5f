import subprocess
import sys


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
