from importlib import import_module

import pytest

from seqrl.models import selfcheck
from seqrl.models.tuned import families


@pytest.mark.parametrize("family", ["t5", "mbart50", "llama", "gpt2"])
def test_a_sound_model_passes(seqrl, tiny_folder, family):
    languages = "--source_lang en_XX --target_lang de_DE" * (family == "mbart50")
    printed = seqrl(f"doctor --model {tiny_folder(family)} --data [val.en,val.de] --device cpu {languages}").out
    assert printed.count(" ok ") == 3
    assert "3 of 3 outputs are the same" in printed
    assert ("own implementation" in printed) == (family != "gpt2")
    assert "transformers 5" in printed


@pytest.mark.parametrize(
    ("fault", "wrong"),
    [(lambda rows: 1.1 * rows, 3), (lambda rows: 2 * rows - rows.detach(), 1)],
    ids=["value", "gradient"],
)
def test_a_fault_that_the_self_check_misses_is_found(seqrl, tiny_folder, monkeypatch, capsys, fault, wrong):
    norm = families._rms_norm
    monkeypatch.setattr(families, "_rms_norm", lambda *given: lambda rows: fault(norm(*given)(rows)))
    monkeypatch.setattr(selfcheck, "mismatch", lambda *_: None)
    with pytest.raises(SystemExit, match="Please report"):
        seqrl(f"doctor --model {tiny_folder()} --data [val.en,val.de] --device cpu")
    assert capsys.readouterr().out.count("WRONG") == wrong


def test_a_search_that_takes_the_second_best_token_is_found(seqrl, tiny_folder, monkeypatch, capsys):
    second = lambda scores, count: tuple(part[..., 1:] for part in scores.topk(count + 1))  # noqa: E731
    monkeypatch.setattr(import_module("seqrl.search.strategies.base"), "_top", second)
    with pytest.raises(SystemExit, match="Please report"):
        seqrl(f"doctor --model {tiny_folder()} --data [val.en,val.de] --device cpu")
    assert "Greedy search  WRONG" in capsys.readouterr().out


def test_refusals(refusal, tiny_folder):
    assert "has no source with a reference" in refusal(f"doctor --model {tiny_folder()} --data val.en")
    assert "speech" in refusal(f"doctor --model {tiny_folder('whisper')} --source_lang en")
