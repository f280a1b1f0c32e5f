import sys
from pathlib import Path

import pytest

FILES = {
    "long.txt": b"a\n" + b"a b " * 40 + b"\n" + b"a b " * 50,
    "latin.txt": b"a\n\xe4\n",
    "table.txt": b"source\ttarget\na\tb\n",
    "terms.tsv": b"source\ttarget\ncat\tkatze\n",
    "list.yaml": b"- model\n",
}
BAD_OPTIONS = {
    "--input gone.txt": "Cannot read gone.txt",
    "--input long.txt": "long.txt:2 .* 161 tokens, and max_length is 128",
    "--input latin.txt": "latin.txt:2: .* UTF-8",
    "--input table.txt": "table.txt:1: this is a table's header",
    "--input in.docx": ".docx files are not supported",
    "--input kept.txt": "kept.txt is also an input",
    "--output in.txt/out": "cannot write to in.txt/out",
    "--model .": "cannot load the model '.'",
    "--device abacus": "cannot use the device 'abacus'",
    "--batch_size 0": "batch_size must be at least 1",
    "--search.beam_size 0": "beam_size must be at least 1",
    "--search.beam_sise 2": "there is no option 'search.beam_sise'",
    "--search.beam_size 2 --search.nbest 2": "search.nbest needs --format jsonl",
    "--search.print_alignment hard": "search.print_alignment needs --format jsonl",
    "--search.score_reference true": "search.score_reference needs --format jsonl",
    "--search.score_reference true --format jsonl": "needs references, and in.txt:",
    "--search.print_alignment hard --format jsonl --split_sentences": "print_alignment cannot .* split_sentences",
    "--model_weights [1]": "model_weights needs several models",
    "--lm_weight 0.3": "lm_weight needs lm",
    "--mbr ChrF": "mbr needs a search.beam_size above 1",
    "--mbr Nope": "mbr: there is no class 'Nope'",
    "--mbr ChrF --rerank ChrF": "mbr cannot be combined with rerank",
    "--rerank ChrF --search.beam_size 2": "'chrf' needs references, but in.txt:1",
    "--glossary terms.tsv": "glossary needs a search.beam_size above 1",
    "--glossary terms.tsv --search.beam_size 2 --search.sampling true": "glossary needs plain beam search",
    "--glossary terms.tsv --search.beam_size 2 --search.max_len_b 3": "in.txt:2",
    "--config list.yaml": "list.yaml must hold groups of options, such as model: and search:",
}


@pytest.mark.parametrize("options", BAD_OPTIONS)
def test_a_run_that_cannot_start_says_why_and_keeps_the_output(seqrl, command, options):
    for name, content in (FILES | {"kept.txt": b"kept"}).items():
        Path(name).write_bytes(content)
    with pytest.raises(SystemExit, match=rf"\Aerror: .*{BAD_OPTIONS[options]}.*\Z"):
        seqrl(f"{command} --output kept.txt --overwrite true {options}")
    assert Path("kept.txt").read_text() == "kept"


def test_an_output_whose_name_is_too_long_is_refused(seqrl, command):
    with pytest.raises(SystemExit, match="output: cannot write"):
        seqrl(f"{command} --output {'x' * 300}")


def test_standard_input_is_not_overwritten(refusal, command, monkeypatch):
    with Path("in.txt").open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        assert "also an input" in refusal(f"{command} --input - --output in.txt")
