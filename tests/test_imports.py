import subprocess
import sys


def test_criteria_and_search_load_neither_lightning_nor_transformers():
    program = "import sys, seqrl.criteria, seqrl.search, seqrl.testing; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "torch" in loaded
    assert not {"transformers", "pytorch_lightning", "lightning"} & set(loaded)


def test_no_extra_is_loaded_before_it_is_used():
    program = "import sys, seqrl; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert not {"soundfile", "soxr", "peft", "datasets", "lingua", "ctranslate2", "trl"} & set(loaded)
