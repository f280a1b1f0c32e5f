"""The experiments take too long to run here, and some need packages of their own, so their imports are read."""

import ast
from pathlib import Path
from pkgutil import resolve_name

import pytest

SCRIPTS = sorted((Path(__file__).parents[2] / "experiments").glob("*.py"))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_what_an_experiment_imports_from_seqrl_exists(script):
    for node in ast.walk(ast.parse(script.read_bytes())):
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "seqrl":
            for alias in node.names:
                assert resolve_name(f"{node.module}.{alias.name}") is not None
