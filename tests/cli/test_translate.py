import io
import json
import subprocess
import sys
from pathlib import Path

import pytest
import transformers as hf
from sacrebleu import sentence_chrf

from seqrl.api.translating.lines import as_json, as_text
from seqrl.cli import main
from seqrl.cli.translating import translate_options
from seqrl.models import Ensemble, Fusion
from seqrl.nn.internals import has_fbgemm
from seqrl.records import Example
from seqrl.search import SearchOptions, Translation, translate, translate_nbest
from tests.cli.runs import LIMIT, LINES, steps
from tests.cli.user_code import vowels


def expected(translator, examples=LINES, **options):
    return [found.text for found in translate(translator, SearchOptions(max_len_b=LIMIT, **options).build(), examples)]


def write_jsonl(*records):
    Path("in.jsonl").write_text("".join(f"{'' if record is None else json.dumps(record)}\n" for record in records))


def records(printed):
    return [json.loads(line) for line in printed.out.splitlines()]


def feed(monkeypatch, data):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))


@pytest.mark.parametrize("sizes", ["", "--batch_size 2 --buffer_size 3"])
def test_one_line_for_each_line_in_order(seqrl, command, tiny, sizes):
    wanted = expected(tiny("marian"), beam_size=3)
    assert wanted[2] == wanted[5] == ""
    assert len(set(wanted)) > 3
    assert seqrl(f"{command} --search.beam_size 3 {sizes}").out == "".join(f"{line}\n" for line in wanted)


def test_standard_input_reads_as_a_clean_file(seqrl, command, monkeypatch):
    sources = ["a dog", "", "we ran\u2028home", "yes"]
    feed(monkeypatch, ("\ufeff" + "\r\n".join(sources)).encode())
    assert [record["source"] for record in records(seqrl(f"{command} --input - --format jsonl"))] == sources
    feed(monkeypatch, b"")
    assert seqrl(f"{command} --input -").out == ""


def test_a_window_is_written_before_the_next_is_read(seqrl, command, monkeypatch):
    def lines():
        for count in range(6):
            if count >= 2:
                assert next(Path("out").glob("de.txt.*.partial")).read_text().count("\n") == count - count % 2
            yield b"a dog\n"

    class Pipe(io.RawIOBase):
        """Gives a line at each read."""

        waiting = lines()

        def readable(self):
            return True

        def readinto(self, buffer):
            return io.BytesIO(next(self.waiting, b"")).readinto(buffer)

    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(Pipe())))
    assert seqrl(f"{command} --input - --buffer_size 2 --output out/de.txt").out == ""
    assert Path("out/de.txt").read_text().count("\n") == 6


def test_an_output_has_no_line_break():
    found = [Translation("a\nb\u2028c\x85d", finished=True)]
    assert as_text(found) == "a b c d"
    (line,) = as_json(Example("x"), found).splitlines()
    assert json.loads(line)["nbest"][0]["text"] == found[0].text


def test_cut_outputs_are_reported_once_with_their_count(seqrl, command):
    printed = seqrl(f"{command} --search.min_len {LIMIT} --buffer_size 2")
    [warning] = [line for line in printed.err.splitlines() if "was cut" in line]
    assert "5 line(s) (in.txt:1, in.txt:2, in.txt:4, ...)" in warning


def test_a_run_folder_remembers_its_prefix_and_languages(seqrl, command, tiny):
    translator = tiny("mbart50", source_prefix="to german ")
    translator.save(Path("run/model"))
    found = records(seqrl(f"{command} --model run --format jsonl"))
    wanted = translate(translator, SearchOptions(max_len_b=LIMIT).build(), LINES)
    assert [record["nbest"][0]["score"] for record in found] == pytest.approx([one.score for one in wanted])


def test_a_prefix_that_looks_like_yaml_stays_text(tiny_folder, capsys, monkeypatch):
    Path("options.yaml").write_text(f"model: {tiny_folder()}\nformat: jsonl\nsearch: {{print_alignment: hard}}")
    feed(monkeypatch, b"a\n")
    main(["translate", "--config", "options.yaml", "--source_prefix", "b: ", "--search.max_len_b", "2"])
    tokens = records(capsys.readouterr())[0]["nbest"][0]["source_tokens"]
    assert tokens == ["▁", "b", "<unk>", "▁", "a", "</s>"]


def test_a_prefix_that_looks_like_a_comment_is_kept():
    assert translate_options(["translate", "--model", "m", "--source_prefix", "#de "]).source_prefix == "#de "


def test_jsonl_gives_nbest_lists_scores_and_alignments(seqrl, command, tiny):
    options = "--search.beam_size 3 --search.nbest 2 --search.print_alignment hard"
    found = records(seqrl(f"{command} --format jsonl {options}"))
    searcher = SearchOptions(beam_size=3, nbest=2, print_alignment="hard", max_len_b=LIMIT).build()
    assert [record["id"] for record in found] == list(range(len(LINES)))
    for record, nbest in zip(found, translate_nbest(tiny("marian"), searcher, LINES), strict=True):
        assert record["translation"] == nbest[0].text
        for written, one in zip(record["nbest"], nbest, strict=True):
            assert (written["text"], written["tokens"]) == (one.text, one.tokens)
            assert written["token_scores"] == pytest.approx(one.token_scores, abs=1e-4)
            assert [tuple(pair) for pair in written.get("alignment", [])] == (one.alignment or [])


def test_each_line_of_jsonl_has_its_own_constraints_and_prefix(seqrl, command):
    write_jsonl(
        {"source": "a dog", "constraints": ["zq", ["jx", "xj"]]}, None, {"source": "yes", "prefix": "qq", "topk": None}
    )
    first, blank, last = seqrl(f"{command} --input in.jsonl --search.beam_size 4").out.splitlines()
    assert "zq" in first
    assert "jx" in first or "xj" in first
    assert (blank, last[:2]) == ("", "qq")


def test_a_glossarys_unwritable_terms_are_named_once_and_refused_only_where_needed(seqrl, command):
    Path("terms.tsv").write_text("source\ttarget\noil\töl\nfoot\tfuß|bein\ndog\thund\n", encoding="utf-8")
    command += " --input in.jsonl --glossary terms.tsv --search.beam_size 2 --buffer_size 1"
    write_jsonl({"source": "dog"}, {"source": "Foot"})
    printed = seqrl(command)
    [warning] = [line for line in printed.err.splitlines() if "cannot write" in line]
    assert "cannot write 'öl', 'fuß'. The tokenizer lacks 'ö', 'ß'" in warning
    assert "add_tokens" in warning
    first, second = map(str.split, printed.out.splitlines())
    assert "hund" in first
    assert "bein" in second
    write_jsonl({"source": "oil"})
    with pytest.raises(SystemExit, match=r"in\.jsonl:1.*cannot write 'öl'"):
        seqrl(command)


def test_each_line_of_jsonl_has_its_own_sampling(seqrl, command, tiny):
    write_jsonl({"source": "a dog", "temperature": 0}, {"source": "a dog", "topk": 1.0}, {"source": "a dog"})
    *greedy, sampled = seqrl(f"{command} --input in.jsonl --search.sampling true --search.seed 1").out.splitlines()
    assert greedy == expected(tiny("marian"), ["a dog"] * 2)
    assert sampled not in greedy


def test_references_are_scored(seqrl, command):
    write_jsonl({"source": "a dog", "target": "ein hund"})
    (record,) = records(seqrl(f"{command} --input in.jsonl --format jsonl --search.score_reference true"))
    assert record["translation"] == "ein hund"
    assert len(record["nbest"][0]["token_scores"]) == len(" ein hund") + 1


def test_the_callback_gets_the_lines_index(seqrl, command, tiny_folder):
    callback = "--search.prefix_allowed_tokens_fn tests.cli.user_code.letter_of_line"
    printed = seqrl(f"{command} --model {tiny_folder()} {callback} --batch_size 2 --buffer_size 4")
    assert printed.out.splitlines() == ["a", "b", "", "d", "e", "", "g"]


def test_a_users_rule_survives_a_printed_config(seqrl, command, capsys):
    with pytest.raises(SystemExit):
        seqrl(f"{command} --search.rules+=tests.cli.user_code.OnlyBelow --search.rules.limit 5 --print_config")
    Path("saved.yaml").write_text(capsys.readouterr().out)
    assert set() < set(seqrl("translate --config saved.yaml").out) - set(" \n") <= set("ab")


def test_allowed_outputs_come_from_a_file(seqrl, command):
    Path("names.txt").write_bytes(b"\xef\xbb\xbfkatze\r\n\r\nhund")
    assert set(seqrl(f"{command} --allowed_outputs_file names.txt").out.split()) in (
        {"katze"},
        {"hund"},
        {"katze", "hund"},
    )


def test_sentences_are_translated_apart_and_joined(seqrl, command, tiny):
    Path("in.txt").write_text("Dr.\u00a0Smith ran home. The cat sat!\n\nA dog.\n")
    first, second, third = expected(tiny("marian"), ["Dr. Smith ran home.", "The cat sat!", "A dog."])
    assert seqrl(f"{command} --split_sentences").out.splitlines() == [f"{first} {second}", "", third]


def test_a_glossary_constrains_the_lines_that_have_its_terms(seqrl, command, tiny):
    Path("terms.tsv").write_text("source\ttarget\ncat\tqz\ndog\tjx|xj\n")
    found = seqrl(f"{command} --glossary terms.tsv --search.beam_size 3").out.splitlines()
    assert "qz" in found[1]
    assert "jx" in found[3] or "xj" in found[3]
    assert found[4] == expected(tiny("marian"), beam_size=3)[4]


def test_the_same_glossary_is_a_reward_and_a_metric(seqrl, fit):
    Path("terms.tsv").write_text("source\ttarget\ncat\tkatze\ndog\thund\n")
    uses = [
        f"--{use}+=TermAccuracy --{use}.glossary terms.tsv" for use in ("model.objective.rewards", "decoding.metrics")
    ]
    assert "val term_accuracy" in seqrl(f"{fit} {' '.join(uses)}").out
    assert steps("train/reward/term_accuracy") == [1, 2]


def test_mbr_and_rerank_choose_among_all_candidates(seqrl, command):
    sampling = f"{command} --search.sampling true --search.beam_size 5 --search.seed 1"
    lists = [[one["text"] for one in r["nbest"]] for r in records(seqrl(f"{sampling} --format jsonl --search.nbest 5"))]
    closest = [
        max(
            enumerate(texts),
            key=lambda h: sum(sentence_chrf(h[1], [r]).score for k, r in enumerate(texts) if k != h[0]),
        )[1]
        for texts in lists
    ]
    assert seqrl(f"{sampling} --mbr ChrF").out.splitlines() == closest != [texts[0] for texts in lists]
    found = records(seqrl(f"{sampling} --rerank Function --rerank.function tests.cli.user_code.vowels --format jsonl"))
    assert [[one["text"] for one in r["nbest"]] for r in found] == [
        [max(texts, key=lambda text: vowels(None, text))] for texts in lists
    ]


def test_an_ensemble_with_a_language_model(seqrl, command, tiny, tiny_folder):
    members = [tiny("t5"), tiny("t5-gated")]
    size = members[0].vocabulary.size
    config = hf.GPT2Config(vocab_size=size, n_embd=8, n_layer=1, n_head=1, bos_token_id=1, eos_token_id=1)
    hf.GPT2LMHeadModel(config).save_pretrained("lm")
    members[0].codec.tokenizer.save_pretrained("lm")
    models = f"--model [{tiny_folder('t5')},{tiny_folder('t5-gated')}] --model_weights [1,3] --log_linear"
    found = records(seqrl(f"{command} {models} --lm lm --lm_weight 0.5 --format jsonl"))
    translator = Fusion(Ensemble(members, [1, 3], log_linear=True), "lm", 0.5)
    wanted = translate(translator, SearchOptions(max_len_b=LIMIT).build(), LINES)
    assert [record["nbest"][0]["score"] for record in found] == pytest.approx([one.score for one in wanted])


def test_bfloat16_is_close_to_float32(seqrl, command, device):
    write_jsonl({"source": "a dog", "target": "ein hund"})
    scoring = f"{command} --input in.jsonl --format jsonl --search.score_reference true --device {device}"
    full, half = (
        records(seqrl(f"{scoring} --dtype {dtype}"))[0]["nbest"][0]["score"] for dtype in ("float32", "bfloat16")
    )
    assert 0 < abs(full - half) < 0.1


def test_the_help_lists_translate(seqrl, capsys):
    with pytest.raises(SystemExit):
        seqrl("--help")
    assert "Translate text" in capsys.readouterr().out


def test_the_command_runs_a_users_code_without_lightning(command):
    check = "assert not {'lightning', 'pytorch_lightning', 'lightning_fabric'} & set(sys.modules)"
    Path("mine.py").write_text(f"import sys\ndef clean(example, text):\n    {check}\n    return 0\n")
    options = f"{command} --input - --search.beam_size 2 --rerank Function --rerank.function mine.clean".split()
    script = Path(__file__).parents[2] / "train.py"
    done = subprocess.run([sys.executable, script, *options], input="a dog\n\n", capture_output=True, text=True)
    assert (done.returncode, done.stdout.count("\n")) == (0, 2), done.stderr


@pytest.mark.skipif(not has_fbgemm(), reason="this is no x86 CPU")
def test_int8(seqrl, refusal, command, tiny_folder):
    exact, rounded = (seqrl(f"{command} --format jsonl --dtype {dtype}").out for dtype in ("float32", "int8"))
    assert rounded != exact
    assert len(rounded.splitlines()) == len(LINES)
    assert "runs on the CPU" in refusal(f"{command} --dtype int8 --device cuda")
    assert "own forward pass" in refusal(f"{command} --dtype int8 --model {tiny_folder('gpt2')}")
