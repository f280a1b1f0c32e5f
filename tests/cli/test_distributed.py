import json
import subprocess
import sys
from pathlib import Path

import pytest
import sacrebleu
import torch
import transformers as hf

from seqrl.runs.results import read_log, read_metrics
from tests.cli.processes import launch
from tests.cli.runs import assert_same_run, checkpoint, logged
from tests.cli.test_resume import BUSY, USER, signal

TWO = "--trainer.accelerator cpu --trainer.devices 2"
PLAIN_STEP = (
    "--data.train [all.en,all.de] --model.translator.dropout 0 --model.optimizer SGD --model.optimizer.lr 1 "
    "--trainer.gradient_clip_val null --trainer.max_steps 1 --model.objective.max_decoding_len 12 --model.warmup 0 "
    f"--model.objective.rewards+=Function --model.objective.rewards.function {USER}.letters"
)


def succeed(lines, ranks=2, **options):
    codes = launch(lines, ranks, **options)
    assert codes == [0] * ranks, [Path(f"stderr{rank}").read_text()[-2000:] for rank in range(ranks)]


def test_two_processes_give_the_gradient_of_one_on_the_joined_batch(seqrl, fit, tiny_folder):
    fit += f" {PLAIN_STEP} --model.translator.name {tiny_folder('marian')}"  # its samples end at different lengths
    recipes = {
        "tokens": "--model.objective.criterion LeaveOneOut --model.objective.criterion.normalization token",
        "risk": "--model.objective.criterion Risk --model.objective.entropy_weight 0.1",
    }
    lines = {name: f"{fit} {options} --trainer.default_root_dir {name}" for name, options in recipes.items()}
    accumulated = f"{lines['risk']}4 {TWO} --data.batch_size 2 --trainer.accumulate_grad_batches 2"
    succeed([*(f"{line}2 {TWO}" for line in lines.values()), accumulated])
    for line in lines.values():
        seqrl(f"{line} --data.batch_size 8")
    for one, several in [("tokens", "tokens2"), ("risk", "risk2"), ("risk", "risk4")]:
        torch.testing.assert_close(checkpoint("last", several)["state_dict"], checkpoint("last", one)["state_dict"])
    assert logged("train/loss", "tokens2") == [(1, pytest.approx(logged("train/loss", "tokens")[0][1], rel=1e-5))]


def test_validation_counts_each_sentence_once_on_any_number_of_processes(seqrl, fit, tiny_folder):
    common = f"{fit} --model.translator.name {tiny_folder('marian')} --data.eval_batch_size 4 --trainer.max_steps 1"
    search = {"allowed_outputs": [f"{a} b c d e {b}" for a in "fgh" for b in "ijk"], "max_len_b": 20}
    search |= {"sampling": True, "temperature": 3.0, "seed": 1}  # so that the sentences' outputs differ
    Path("words.yaml").write_text(json.dumps({"decoding": {"search": search}}))
    common += " --config words.yaml"
    Path("odd.en").write_text("".join(Path("all.en").read_text().splitlines(keepends=True)[:7]))
    seqrl(f"{common.replace('fit', 'predict', 1)} --data.predict odd.en --output odd.out")
    outputs = Path("odd.out").read_text().splitlines()
    assert len(set(outputs)) > 2
    references = [text[: 4 + place] + " x" for place, text in enumerate(outputs)]
    Path("odd.de").write_text("".join(f"{text}\n" for text in references))
    common += " --data.val [odd.en,odd.de] --data.keep_overlap true"
    seqrl(f"{common} --trainer.default_root_dir run1")
    for ranks in (2, 3):  # the third has no batch
        line = f"{common} --trainer.accelerator cpu --trainer.devices {ranks} --trainer.default_root_dir run{ranks}"
        succeed([line, f"{line.replace('fit', 'predict', 1)} --data.predict odd.en --output {ranks}.out"], ranks)
        assert read_metrics(Path(f"run{ranks}"))[0] == read_metrics(Path("run1"))[0]
        assert Path(f"{ranks}.out").read_text().splitlines() == outputs
    assert logged("val/bleu", "run1")[0] == (0, sacrebleu.corpus_bleu(outputs, [references]).score)
    assert logged("val/chrf", "run1")[0] == (0, sacrebleu.corpus_chrf(outputs, [references]).score)
    assert 0 < logged("val/bleu", "run1")[0][1] < 100


def test_two_processes_resume_exactly_after_a_signal_to_either(fit):
    line = f"{fit} {BUSY} {TWO} --data.batch_size 4 --trainer.val_check_interval 3 --ckpt_path auto"
    line += " --data.keep_overlap true"  # for nine full batches
    assert launch([f"{line} --trainer.default_root_dir whole", f"{line} {signal('SIGTERM', 1)}"], 2) == [143, 143]
    assert launch([f"{line} {signal('SIGINT', 3)} --trainer.callbacks.rank 1"], 2) == [130, 130]
    assert checkpoint("last")["global_step"] == 4
    assert launch([f"{line} {signal('SIGKILL', 7)}"], 2) == [-9, 1]
    succeed([line])
    assert_same_run("run", "whole")
    first_epoch = [row["origin"] for row in read_log(Path("run/rollouts.jsonl")) if row["step"] <= 5]
    assert (len(first_epoch), len(set(first_epoch))) == (40, 36)  # one batch comes twice, so that both have five


@pytest.mark.parametrize("cluster", ["nodes", "slurm"])
def test_two_nodes_go_on_when_one_has_nothing_to_learn_or_a_bad_step(fit, tiny_folder, cluster):
    options = (
        f"--model.translator.name {tiny_folder('bart')} --model.translator.config.decoder_layerdrop 0.5 "
        f"--model.objective.rewards+=Function --model.objective.rewards.function {USER}.letters_on_first_rank "
        f"--model.objective.criterion {USER}.InfiniteOnce --trainer.max_steps 4 --trainer.accelerator cpu"
    )
    succeed([f"{fit} {options} --trainer.num_nodes 2"], cluster=cluster)
    assert logged("train/skipped") == [(1, 0), (2, 1), (3, 1), (4, 1)]
    assert all(share >= 0.5 for _, share in logged("train/no_advantage"))
    assert all(weight.isfinite().all() for weight in checkpoint("last")["state_dict"].values())
    assert "The model" in Path("stdout0").read_text()
    assert "The model" not in Path("stdout1").read_text()


def test_encoders_train_on_two_processes_as_on_one(seqrl, save_encoder):
    rows = [{"source": "the cat" + " sat" * n, "hypothesis": "die katze", "score": n % 5} for n in range(7)]
    Path("scores.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    common = (
        f"--model.encoder.name {save_encoder(hf.BertForMaskedLM)} --model.encoder.dropout 0 --trainer.max_steps 1 "
        "--model.optimizer SGD --model.optimizer.lr 0.1 --report false --data.eval_batch_size 3 "
        "--data.keep_overlap true"
    )
    fit = f"fit --task evaluator {common} --data.train.scores scores.jsonl --data.val.scores scores.jsonl"
    pretrain = f"fit --task pretraining {common} --data.train scores.jsonl --data.val scores.jsonl --data.batch_size 4"
    succeed([f"{fit} {TWO} --data.batch_size 4 --trainer.default_root_dir two", f"{pretrain} {TWO}"])
    seqrl(f"{fit} --data.batch_size 8 --trainer.default_root_dir one")
    torch.testing.assert_close(checkpoint("last", "two")["state_dict"], checkpoint("last", "one")["state_dict"])
    assert logged("val/pearson", "two")[0] == logged("val/pearson", "one")[0]


def test_one_command_starts_its_own_processes_and_speaks_once(fit):
    command = [sys.executable, Path(__file__).parents[2] / "train.py", *f"{fit} {TWO}".split()]
    done = subprocess.run([*command, "--trainer.default_root_dir", "null"], capture_output=True, text=True, timeout=600)
    advice = "Fine-tuning first often does better: add --model.objective.schedule.likelihood_steps auto."
    assert (done.returncode, done.stderr.splitlines()) == (0, ["data.train has 8 usable examples.", advice])
    assert done.stdout.count("The model") == len(list(Path("runs").iterdir())) == 1
