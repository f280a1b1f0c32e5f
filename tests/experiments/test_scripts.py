"""Most experiments take too long to run here, and some need packages of their own, so their imports are read."""

import ast
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

import pytest
import torch

SCRIPTS = sorted((Path(__file__).parents[2] / "experiments").glob("*.py"))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_what_an_experiment_imports_from_seqrl_exists(script):
    for node in ast.walk(ast.parse(script.read_bytes())):
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "seqrl":
            for alias in node.names:
                assert resolve_name(f"{node.module}.{alias.name}") is not None


@pytest.mark.skipif(
    torch.version.cuda is not None or sys.platform != "linux", reason="it needs torch's Linux CPU build"
)
def test_the_gpu_check_passes_on_the_simulated_device(tmp_path):
    report = tmp_path / "report.md"
    line = [sys.executable, SCRIPTS[0].with_name("gpu_check.py"), "--simulated", "--report", report]
    assert subprocess.run(line).returncode == 0, report.read_text()[-8000:]
    assert report.read_text().count("| generate") == 6
