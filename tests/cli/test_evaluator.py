"""From raw text to a translator that learns from sources alone, through the commands."""

import json
from itertools import product
from pathlib import Path
from statistics import correlation, fmean

import pytest
from transformers import BertForMaskedLM, BertForSequenceClassification

from seqrl.cli import main
from seqrl.data import read_corpus
from seqrl.records import Example
from seqrl.rewards import CrossEncoder
from tests.cli.runs import logged

WORDS = {"cat": "katze", "dog": "hund", "sat": "sass", "ran": "lief", "the": "die"}
PAIRS = [(" ".join(words), " ".join(map(WORDS.get, words))) for words in product(WORDS, repeat=3)]
# A hypothesis earns a point for each "katze".
SCORED = [(source, target, target.count("katze")) for source, target in PAIRS]
QUIET = "--trainer.enable_progress_bar false --model.optimizer.lr 0.01 --model.encoder.dropout 0"


@pytest.fixture(autouse=True)
def _files(_workplace):
    for name, lines in zip(("src", "hyp"), zip(*PAIRS, strict=True), strict=True):
        Path(name).write_text("\n".join(lines))
    Path("scores.tsv").write_text(
        "source\thypothesis\tscore\n" + "".join("{}\t{}\t{}\n".format(*row) for row in SCORED)
    )


@pytest.fixture
def encoder(save_encoder):
    return save_encoder(BertForMaskedLM, initializer_range=0.1)


@pytest.fixture
def fit_evaluator(encoder):
    return f"fit --task evaluator --model.encoder.name {encoder} --trainer.default_root_dir run {QUIET}"


def ranks(values):
    return [fmean(n for n, other in enumerate(sorted(values)) if other == value) for value in values]


def kendall(first, second):
    """Tau-b, from its definition."""
    signs = [[(a > b) - (a < b) for a, b in product(values, repeat=2)] for values in (first, second)]
    return correlation(*signs)


def test_pretrain_then_fit_then_score(seqrl, encoder, fit_evaluator):
    corpora = "{train: [src, hyp], val: [src, hyp], keep_overlap: true}"
    Path("pretrain.yaml").write_text(f"task: pretraining\ndata: {corpora}")
    start = f"--model.encoder.name {encoder} --model.encoder.random_weights true"
    seqrl(f"fit --config pretrain.yaml {start} {QUIET} --trainer.default_root_dir pre --trainer.max_epochs 4")
    perplexities, accuracies = (dict(logged(f"val/{name}", "pre")) for name in ("perplexity", "masked_accuracy"))
    assert perplexities[16] < 0.7 * perplexities[0]
    assert accuracies[16] > accuracies[0]

    data = "--data.train.scores scores.tsv --data.val.scores scores.tsv --data.keep_overlap true"
    seqrl(f"{fit_evaluator} {data} --model.encoder.name pre --trainer.max_epochs 8")
    printed = seqrl("score --evaluator run --source src --hypotheses hyp")
    scores, human = [float(line) for line in printed.out.splitlines()], [score for *_, score in SCORED]
    assert float(printed.err.split()[-1]) == pytest.approx(fmean(scores), abs=1e-6)
    step, pearson = max(logged("val/pearson"), key=lambda row: row[1])
    assert pearson == pytest.approx(correlation(scores, human), abs=1e-4)
    assert pearson > 0.9
    # Printing rounds the scores, which makes ties.
    scores = CrossEncoder("run").totals(read_corpus("src"), [[text] for _, text in PAIRS])[:, 0].tolist()
    assert dict(logged("val/spearman"))[step] == pytest.approx(correlation(ranks(scores), ranks(human)), abs=1e-3)
    assert dict(logged("val/kendall"))[step] == pytest.approx(kendall(scores, human), abs=1e-3)
    assert f"{pearson:.3f}" in seqrl("validate --config run/config.yaml --ckpt_path best").out


def test_parallel_text_alone_teaches_an_evaluator_that_passes_the_audit(seqrl, fit_evaluator):
    kinds = "[copied,empty,truncated]"
    seqrl(f"{fit_evaluator} --data.train.parallel [src,hyp] --data.errors {kinds} --trainer.max_epochs 6")
    assert logged("val/pair_accuracy")[-1][1] == 1
    table = seqrl(f"audit --evaluator run --source src --references hyp --kinds {kinds[:-1]},number]").out
    assert [line.split()[:3] for line in table.splitlines()[2:]] == [
        *([kind, "pass", "125"] for kind in ("copied", "empty", "truncated")),
        ["number", "untested", "0"],
    ]


def test_scores_and_rankings_train_two_heads(seqrl, fit_evaluator):
    Path("ranked.tsv").write_text("source\tbetter\tworse\n" + "".join(f"{s}\t{t}\t{s}\n" for s, t in PAIRS))
    data = "--data.train.scores scores.tsv --data.train.rankings ranked.tsv --data.val_size 0"
    seqrl(f"{fit_evaluator} {data} --trainer.max_epochs 8")
    example, outputs = Example("cat cat cat"), [["katze katze katze", "hund hund hund", "cat cat cat"]]
    (cats, dogs, _), (good, _, copy) = (
        CrossEncoder("run", label=head)([example], outputs).total[0] for head in ("score", "rank")
    )
    assert cats > dogs + 0.2
    assert good > copy + 0.2


def test_a_failed_audit_exits_non_zero_and_shows_a_case(seqrl, capsys):
    with pytest.raises(SystemExit, match="The audit failed: repeated above 2%"):
        seqrl("audit --source src --references hyp --kinds [empty,repeated] --reward Function "
              "--reward.function tests.cli.user_code.characters")  # fmt: skip
    assert "repeated, at worst: src:" in capsys.readouterr().out


@pytest.fixture
def source_only(fit, save_encoder):
    folder = save_encoder(BertForSequenceClassification, num_labels=1)
    Path("reward.yaml").write_text(
        "model: {objective: {rewards: [{class_path: Guarded, init_args: {reward: "
        f"{{class_path: CrossEncoder, init_args: {{model: {folder}}}}}}}}}]}}}}"
    )
    return f"{fit} --config reward.yaml --data.train train.en"


def test_sources_alone_train_a_translator_and_the_guards_are_logged(seqrl, source_only):
    seqrl(f"{source_only} --model.objective.lambda_ratio 1")
    for column in ("guard/length_ratio", "guard/numbers", "cut/cross_encoder", "reward/guarded"):
        assert len(logged(f"train/{column}")) == 2


def test_an_evaluator_does_not_learn_the_sources_that_it_is_validated_on(seqrl, fit_evaluator):
    header, *rows = Path("scores.tsv").read_text().splitlines(keepends=True)
    source = rows[0].partition("\t")[0]
    shared = [row for row in rows if row.startswith(f"{source}\t")]
    Path("val.tsv").write_text("".join([header, *shared, f"{source}\tx\t0.123\n"]))
    line = f"{fit_evaluator} --data.train.scores scores.tsv --data.val.scores val.tsv --trainer.max_steps 1"
    assert f"Leaving out {len(shared)} of {len(rows)} examples of data.train whose source" in seqrl(line).err


def test_a_parallel_corpus_beside_the_sources_feeds_the_cross_entropy(seqrl, source_only):
    Path("one.tsv").write_text("source\ttarget\nyes\tja\n")
    line = f"{source_only} --data.parallel one.tsv --data.val one.tsv --data.keep_overlap true"
    seqrl(f"{line} --model.translator.dropout 0")
    assert logged("train/ce_loss")[0][1] == pytest.approx(logged("val/ce_loss")[0][1], rel=1e-5)


def test_bad_input_is_named(refusal, fit_evaluator, source_only, tiny_folder, encoder):
    scores = f"{fit_evaluator} --data.train.scores scores.tsv"
    pretrain = "fit --task pretraining --data.train src --model.encoder.name"
    for command, message in {
        f"{scores} --data.columns.score z_mean": "scores.tsv:1: no 'z_mean' column",
        f"{scores} --data.columns.score source --data.columns.source score": "scores.tsv:2: the column 'source'",
        f"{scores} --model.with_reference true": "no 'target' column",
        f"{scores} --best.monitor val/pair_accuracy": "best.monitor is 'val/pair_accuracy'",
        f"{scores} --task nothing": "task must be one of",
        fit_evaluator: "give data.train",
        f"{pretrain} {encoder} --model.encoder.tokenizer {tiny_folder()}": f"{tiny_folder()} has no mask token",
        source_only: "Give references or data.parallel",
        f"{source_only} --data.parallel val.en": "data.parallel has no references",
        f"{source_only} --data.parallel [val.en,val.de] --model.objective.lambda_ratio 1": "lambda_ratio is 1",
        f"score --evaluator {encoder} --source src --hypotheses val.de": "src has 125 sources and val.de has 3",
        f"score --evaluator {encoder} --source src --hypotheses hyp": "would give random scores",
        "score --source src --hypotheses hyp": "give one of --evaluator and --reward",
        "score --reward ChrF --source src --hypotheses hyp": "needs references",
        "audit --reward ChrF --source src": "needs a parallel corpus",
        "audit --reward ChrF --source val.en --references val.de": "no kind has 100 cases",
    }.items():
        assert message in refusal(command), command
    assert not Path("run").exists()


def test_no_judgement_is_learnt_from_a_text_that_is_cut(seqrl, refusal, fit_evaluator):
    Path("long.tsv").write_text(Path("scores.tsv").read_text() + f"cat\t{'katze ' * 20}\t99\n")
    line = f"{fit_evaluator} --model.encoder.max_length 20 --trainer.max_steps 1 --data.train.scores long.tsv"
    assert "1 of 126 examples of data.val are longer" in refusal(f"{line} --data.val.scores long.tsv")
    assert "the first at long.tsv:127. They are left out" in seqrl(line).err
    assert json.loads(Path("run/model/config.json").read_text())["seqrl"]["score_range"] == [0, 3]


@pytest.mark.filterwarnings("ignore:.*cut")
def test_a_fitted_evaluator_is_tested_with_its_own_heads_and_length(seqrl, fit_evaluator):
    data = "--data.train.scores scores.tsv --data.test.scores scores.tsv --data.keep_overlap true"
    data += " --data.allow_cuts true"
    seqrl(f"{fit_evaluator} {data} --data.train.parallel [src,hyp] --model.encoder.max_length 7 --trainer.max_steps 4")
    scored = seqrl("score --evaluator run --source src --hypotheses hyp --allow_cuts true")
    scores = [float(line) for line in scored.out.splitlines()]
    printed = seqrl(f"test --task evaluator --model.encoder.name run {data} {QUIET}")
    pearson = float(printed.out.partition("test pearson")[2].split()[0])
    assert pearson == pytest.approx(correlation(scores, [score for *_, score in SCORED]), abs=2e-3)
    assert "cut 125 inputs in all" in printed.err
    assert f"{pearson:.3f}" in seqrl("test --config run/config.yaml --ckpt_path best").out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--data.train.parallel [src,hyp] --data.errors [number]", "no error of data.errors (number) can be made"),
        ("--data.train.scores scores.tsv --data.val_size 1", "a correlation needs two different scores"),
        ("--data.train scores.tsv", "data.train: 'scores.tsv' is no group of options"),
        ("--data.train.scores scores.tsv --model.encoder.config.hidden_size wide", "'hidden_size' expected int"),
        ("--task pretraining --data.train scores.tsv --data.columns.target german", "no text in a 'german' column"),
    ],
)
def test_a_fit_that_cannot_work_is_refused(refusal, fit_evaluator, options, message):
    assert message in refusal(f"{fit_evaluator} {options}")
    assert not Path("run").exists()


def test_options_without_effect_are_reported(seqrl, refusal, fit_evaluator):
    assert "add fixed to kinds" in refusal(
        "audit --reward ChrF --source src --references hyp --kinds [empty] --fixed a"
    )
    fit = f"{fit_evaluator} --data.train.scores scores.tsv --data.errors [empty] --trainer.fast_dev_run true"
    assert "data.errors has no effect" in seqrl(fit).err


def test_an_audit_without_references_takes_a_model_s_own_outputs(seqrl, refusal, capsys):
    Path("plain.en").write_text("The house is red.\n" * 100)
    line = "audit --source plain.en --kinds [repeated] --model google-t5/t5-small"
    reward = "--reward Function --reward.function tests.cli.user_code.characters"
    with pytest.raises(SystemExit, match="The audit failed: repeated"):
        main([*line.split(), *reward.split(), "--source_prefix", "translate English to German: "])
    assert "'Das Haus ist rot.'" in capsys.readouterr().out
    assert "cannot stand in" in refusal(f"{line} --reward ChrF")
