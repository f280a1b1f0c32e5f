"""Each commented config, with a tiny model and corpus in place of its own, through `fit` and `translate`."""

import json
import os
from pathlib import Path
from threading import Thread

import pytest
import yaml

from seqrl.models import AutoTranslator
from seqrl.runs.results import read_metrics
from seqrl.search import SearchOptions, translate
from tests.cli.conftest import _workplace, refusal, seqrl  # noqa: F401
from tests.conftest import PAIRS
from tests.tiny_others import speak

# ruff: noqa: F811

CONFIGS = Path(__file__).parents[3] / "configs/translators"
MODELS = {"speech": "whisper", "decoder_only": "llama", "trees": "byt5"}
QUICKLY = (
    "--data.train t.tsv --data.val t.tsv --data.keep_overlap true --data.batch_size 2 "
    "--model.objective.lambda_ratio 0.5 "
    "--model.objective.max_decoding_len 5 --model.objective.schedule.likelihood_steps 0 --decoding.search.max_len_b 6 "
    "--trainer.max_steps 2 --trainer.default_root_dir run --trainer.enable_progress_bar false --report false"
)


def write_table(name, **changes):
    Path("sounds").mkdir(exist_ok=True)
    sources, targets = zip(*PAIRS, strict=True)
    columns = {
        "source": [f"[a {source} ]" for source in sources] if name == "trees" else sources,
        "audio": speak(sources, Path("sounds")),
        "target": targets,
        "document": "xxyy",
        "tags": [" ".join("U" for _ in target.split()) for target in targets],
    }
    columns |= {"target_lang": ["de", "fr"] * 2} if name in ("multilingual", "per_pair") else {}
    for column, value in changes.items():
        columns[column] = [*columns[column][:3], value]
    Path("t.tsv").write_text("".join("\t".join(row) + "\n" for row in [columns, *zip(*columns.values(), strict=True)]))


@pytest.fixture
def fit(tiny_folder):
    def command(name, family=None, **changes):
        write_table(name, **changes)
        config = yaml.safe_load((CONFIGS / f"{name}.yaml").read_text())
        translator = config["model"]["translator"]
        arguments = translator.get("init_args", translator)
        members = [one["init_args"] for one in arguments.get("translators", [])] or [arguments]
        for member, own in zip(members, [family or MODELS.get(name, "t5"), "bart"], strict=False):
            member["name"] = tiny_folder(own)
        Path("config.yaml").write_text(yaml.safe_dump(config))
        return f"fit --config config.yaml {QUICKLY}"

    return command


def translated(seqrl, options):
    lines = seqrl(f"translate --input t.tsv --format jsonl --search.max_len_b 6 {options}").out.splitlines()
    return [json.loads(line)["nbest"][0] for line in lines]


@pytest.mark.parametrize("name", sorted({path.stem for path in CONFIGS.iterdir()} - {"two_phase"}))
def test_a_config_trains_with_both_losses_and_its_run_translates_as_it_validated(seqrl, fit, name):
    seqrl(fit(name))
    logged = {key for row in read_metrics(Path("run")) for key in row}
    wanted = {"speech": "val/wer", "wait_k": "val/lag", "multilingual": "val/bleu/fr", "per_pair": "val/bleu/en-fr"}
    assert {"train/rl_loss", "train/ce_loss", wanted.get(name, "val/bleu")} <= logged
    kept = [json.loads(line) for path in Path("run").glob("outputs-val*") for line in path.read_text().splitlines()]
    by_reference = {row["references"][0]: row["translation"] for row in kept}
    found = translated(seqrl, "--model run" + " --search.tree_constraints true" * (name == "trees"))
    assert [one["text"] for one in found] == [by_reference[target] for _, target in PAIRS]
    assert all(("tags" in one, "lag" in one) == (name == "tags", name == "wait_k") for one in found)
    seqrl(
        "predict --config run/config.yaml --ckpt_path best --data.predict t.tsv --output p.txt --keep_incomplete true"
    )
    assert Path("p.txt").read_text().split("\n")[:-1] == [" ".join(one["text"].splitlines()) for one in found]


@pytest.mark.parametrize("name", ["speech", "tags", "decoder_only"])
def test_an_exported_checkpoint_is_the_runs_model(seqrl, fit, name):
    seqrl(fit(name))
    seqrl("export run/checkpoints/best.ckpt --output exported")
    assert translated(seqrl, "--model exported") == translated(seqrl, "--model run")


def test_wait_k_is_a_flag_of_fit_and_may_differ_in_decoding(seqrl, fit):
    seqrl(f"{fit('wait_k')} --wait_k 1")
    lags = [translated(seqrl, f"--model run {flag}")[0]["lag"] for flag in ("", "--wait_k 1", "--wait_k 99")]
    assert lags[0] == lags[1] < lags[2] == len(PAIRS[0][0]) + 1
    assert "Average lagging" in seqrl("translate --model run --input t.tsv --search.max_len_b 3 --keep_incomplete").err


@pytest.mark.parametrize("family", ["t5", "whisper"])
@pytest.mark.parametrize("side", ["sources", "outputs"])
def test_context_trains_and_reaches_across_the_buffers_of_translate(seqrl, fit, family, side):
    speech = " --model.translator.source_prefix null --model.translator.source_lang de" * (family == "whisper")
    seqrl(f"{fit('context', family)} --model.translator.context {side}{speech}")
    whole, by_line, without = (
        [round(one["score"], 4) for one in translated(seqrl, f"--model run {more}")]
        for more in ("", "--buffer_size 1", "--context_size 0")
    )
    assert whole == pytest.approx(by_line, abs=2e-4)
    assert [abs(a - b) > 2e-4 for a, b in zip(whole, without, strict=True)] == [False, True, False, True]


def test_document_ids_may_come_from_a_file_of_their_own(seqrl, refusal, tiny_folder):
    write_table("context")
    Path("in.txt").write_text("".join(f"{source}\n" for source, _ in PAIRS))
    Path("ids.txt").write_bytes(b"x\r\nx\r\ny\r\ny\r\n")
    model = f"--model {tiny_folder('marian')} --context sources"
    assert translated(seqrl, f"{model} --input in.txt --documents ids.txt") == translated(seqrl, model)
    Path("ids.txt").write_text("x\nx\n")
    assert "ids.txt ends before in.txt:3" in refusal(f"translate {model} --input in.txt --documents ids.txt")


def test_the_two_phase_config_gives_translations_with_their_transcripts(seqrl, tiny_folder):
    write_table("multilingual")  # its target languages are not the first phase's
    models = f"--first.model {tiny_folder('whisper')} --model {tiny_folder('marian')} --first.search.max_len_b 5"
    for one in translated(seqrl, f"--config {CONFIGS / 'two_phase.yaml'} {models}"):
        writer = AutoTranslator(tiny_folder("marian"), "translate English to German: ")
        tokens = writer.codec.tokenizer.convert_tokens_to_ids(one["tokens"])
        [again] = translate(
            writer, SearchOptions(max_len_b=len(tokens), prefix_tokens=tokens).build(), [one["transcript"]]
        )
        assert again.token_scores == pytest.approx(one["token_scores"], abs=1e-4)


@pytest.mark.parametrize(
    ("name", "change", "problem"),
    [
        ("speech", {"audio": "gone.wav"}, "does not exist"),
        ("tags", {"tags": "U L"}, "has 2 tags, but its target has 3 tokens"),
        ("trees", {"source": "[a [b ]"}, "unbalanced brackets"),
        ("multilingual", {"target_lang": "xx"}, "target_lang must be one of"),
        ("per_pair", {"target_lang": "xx"}, "must pick one of the pairs"),
    ],
)
def test_a_bad_training_line_is_named_before_training(refusal, fit, name, change, problem):
    message = refusal(f"{fit(name, **change)} --data.val null")
    assert "t.tsv:5" in message
    assert problem in message
    assert not Path("run").exists()


def test_a_list_of_recordings_may_have_blank_lines_and_is_compared_as_it_was_written(seqrl, fit):
    command = fit("speech")
    Path("a.txt").write_text("sounds/yes.wav\n\nsounds/a_dog.wav\n")
    Path("b.txt").write_text("ja\nnichts\nein hund\n")
    seqrl(f"{command} --data.val [a.txt,b.txt]")
    assert "wer" in seqrl("compare run --split val --source a.txt --references b.txt --rewards+=WER").out


def test_input_may_be_a_named_pipe(seqrl, tiny_folder):
    os.mkfifo("pipe")
    writer = Thread(target=Path("pipe").write_text, args=("a dog\n",), daemon=True)
    writer.start()
    assert (
        seqrl(f"translate --model {tiny_folder()} --input pipe --search.max_len_b 2 --keep_incomplete").out.count("\n")
        == 1
    )
