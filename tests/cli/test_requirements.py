import json
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from seqrl.api.training import defaults, summary
from seqrl.protect import translate_with
from seqrl.records import Example
from seqrl.requirements.damage import Damage
from seqrl.runs.results import read_log
from tests.cli.processes import launch
from tests.cli.runs import assert_same_run, checkpoint, logged, scripted
from tests.cli.test_resume import signal


def rule(rate=0.9, guard="Pattern", **arguments):
    return {"rate": rate, "guard": {"class_path": guard, "init_args": arguments}}


def write(*rules, name="rules.yaml"):
    Path(name).write_text(yaml.safe_dump(list(rules)))


def settings(root="run"):
    config = yaml.safe_load(Path(root, "config.yaml").read_text())
    own = config["model"]["objective"]["init_args"]
    return own["lambda_ratio"], own["rl_k"], own["search"]["temperature"], config["best"]["monitor"]


@pytest.fixture
def train(fit, tiny_folder):
    """From sources alone."""
    write(rule(name="short", guard="Length", max_length=3))
    return (
        f"{fit} --model.translator.name {tiny_folder('marian')} --model.objective.requirements rules.yaml "
        "--data.train all.en --data.val val.en"
    )


def test_sources_and_a_rule_give_a_model_that_meets_and_remembers_it(seqrl, train):
    out = seqrl(f"{train} --trainer.max_steps 30 --data.batch_size 8 --report true --keep_rollouts true").out
    assert settings() == (1, defaults.FILLED_SAMPLES, defaults.FILLED_TEMPERATURE, "val/closeness")
    rates = logged("val/requirement/short")
    assert rates[0][1] < 0.5
    assert rates[-1][1] == 1
    assert logged("train/rl_loss")[0][0] == 1  # a length gives a search no advice, so no warm-up could teach it
    assert "passes today" in out
    assert "outputs changed" in out
    assert "<strong>met</strong>" in Path("run/report.html").read_text()
    sources = Path("all.en").read_text().splitlines()
    assert all(sources[int(row["origin"][7:]) - 1] == row["source"] for row in read_log(Path("run/rollouts.jsonl")))
    Path("rules.yaml").unlink()
    seqrl("export run/checkpoints/best.ckpt --output exported")
    for model in ("run", "exported"):
        assert "3 of 3" in seqrl(f"check --model {model} --source val.en").out


def test_a_rule_with_advice_is_first_taught_by_likelihood(may_miss, train):
    write(rule(forbid="[a-m]"))
    out = may_miss(f"{train} --trainer.max_steps 10").out
    assert [step for step, _ in logged("train/anchor_loss")] == list(range(1, 11))
    assert [step for step, _ in logged("train/rl_loss")] == [10]
    assert settings()[::3] == (0.3, "val/damage")
    assert re.search("untuned +taught +with rewards", out)


def test_the_teacher_s_table_can_be_corrected_and_trained_on(may_miss, refusal, train):
    write(rule(forbid="c"))
    line = f"{train} --trainer.max_steps 2 --model.objective.search.allowed_outputs [a,b,c]"
    assert "run/targets.jsonl" in may_miss(line).out
    rows = list(read_log(table := Path("run/targets.jsonl")))
    assert {row["source"] for row in rows} <= set(Path("all.en").read_text().splitlines())
    assert {row["target"] for row in rows} <= {"a", "b"}
    table.write_text("".join(json.dumps(row | {"target": "ab"}) + "\n" for row in rows))
    assert "targets.jsonl" in refusal(f"{line} --overwrite true")
    may_miss(f"{line} --data.train {table} --trainer.default_root_dir again --decoding.max_damage 100")
    assert Path("again/model/model.safetensors").is_file()


def test_a_damaged_model_ranks_last_and_is_not_kept(seqrl, train, monkeypatch, capsys):
    def run(*damages, flags=""):
        script = [0, *damages]
        monkeypatch.setattr(Damage, "__call__", lambda *_: script.pop(0) if script[1:] else script[0])
        line = f"{train} --data.train [train.en,train.de] --data.val [val.en,val.de] --model.objective.lambda_ratio 0"
        line += " --trainer.val_check_interval 1 --trainer.max_steps 2 --decoding.search.allowed_outputs [a]"
        seqrl(f"{line} --overwrite true --report true {scripted(0, 1, 9, 1)} {flags}")

    run(1, 3, 1)
    assert checkpoint("best")["global_step"] == 1
    run(3, 3, flags="--decoding.max_damage 3")
    assert checkpoint("best")["global_step"] == 2
    with pytest.raises(SystemExit, match="3"):
        run(3, 3)
    out, err = capsys.readouterr()
    assert err.endswith("Missed: the damage is 3.0 chrF, above 2 on val.\n")
    assert "seqrl export run/checkpoints/best.ckpt" in out
    assert not Path("run/model").exists()
    seqrl("export run/checkpoints/best.ckpt --output anyway")


def test_a_substitution_runs_in_every_command_before_the_guards(seqrl, train, command):
    write(rule(1, require="«"), rule(1, "Substitution", find="^a$", replace="«a»"))
    only = "search.allowed_outputs [a]"
    seqrl(f"{train} --trainer.max_steps 1 --decoding.{only} --model.translator.add_tokens []")
    out, err = seqrl(f"{command} --model run --{only}")
    assert (set(out.split()), "mended" in err) == ({"«a»"}, False)
    assert "MISSED" not in seqrl(f"check --model run --source val.en --{only}").out
    settings = json.loads(Path("run/model/config.json").read_text())["seqrl"]
    assert translate_with(lambda texts: ["a"] * len(texts), ["the cat"], settings) == ["«a»"]


def test_fit_fills_in_only_what_was_left_out(may_miss, train, fit):
    pairs = "--data.train [train.en,train.de] --data.val [val.en,val.de] --trainer.max_steps 1 --overwrite true"
    may_miss(f"{train} {pairs}")
    assert settings() == (
        defaults.LAMBDA_WITH_TARGETS,
        defaults.FILLED_SAMPLES,
        defaults.FILLED_TEMPERATURE,
        "val/chrf",
    )
    own = {"lambda_ratio": 0.5, "search": {"temperature": 0.7, "beam_size": 4}, "requirements": [rule(forbid="a")]}
    Path("own.yaml").write_text(json.dumps({"model": {"objective": own}, "best": {"monitor": "val/bleu"}}))
    for line in (f"{fit} --config own.yaml", fit):
        may_miss(f"{line} {pairs}")
        assert settings() == (0.5, None, 0.7, "val/bleu")


@pytest.mark.parametrize(
    ("size", "flags", "wanted"),
    [
        (0.5, "", 1e-3),
        (0.5, "--model.objective.requirements null --model.objective.schedule.likelihood_steps auto", 1e-3),
        (0.5, "--data.train train.en", 5e-4),
        (0.01, "", 1e-4),
        (0.5, "--model.optimizer.lr 1e-4", 1e-4),
        (0.5, "--model.objective.requirements null", 1e-4),
    ],
)
def test_the_learning_rate_follows_the_size_of_the_weights(seqrl, tiny, size, flags, wanted):
    translator = tiny("marian")
    for weight in translator.parameters():
        weight.data.normal_(std=size)
    translator.save(Path("start"))
    write(rule(name="short", guard="Length", max_length=3))
    seqrl(
        "fit --model.translator.name start --model.objective.requirements rules.yaml --data.train [train.en,train.de] "
        f"--data.val_size 0 --trainer.max_steps 1 --trainer.default_root_dir run --report false {flags}"
    )
    assert yaml.safe_load(Path("run/config.yaml").read_text())["model"]["optimizer"]["init_args"]["lr"] == wanted
    assert checkpoint("last")["optimizer_states"][0]["param_groups"][0]["initial_lr"] == wanted


def test_the_best_model_meets_the_rates_or_is_nearest(may_miss, train):
    write(rule(1, "tests.cli.user_code.ScriptedFailures", failures=[0, 3, 2, 1, 0, 0, 0, 1]))  # the damage asks first
    line = f"{train} --data.train [train.en,train.de] --model.objective.lambda_ratio 0 --trainer.val_check_interval 1"
    line += " --decoding.search.allowed_outputs [a]"  # a cut output would fail unasked
    may_miss(f"{line} --trainer.max_steps 6 {scripted(0, 9, 8, 1, 3, 2, 9)}")
    assert checkpoint("best")["global_step"] == 4
    may_miss(f"{line} --trainer.max_steps 2 {scripted(0, 9, 8)} --overwrite true")
    assert checkpoint("best")["global_step"] == 2


def test_multipliers_and_the_warmed_up_model_resume_exactly(may_miss, train, refusal):
    line = f"{train} --trainer.max_steps 7 --model.objective.criterion.updates_per_rollout 2"
    line += " --data.train [all.en,all.de] --data.val [val.en,val.de] --model.objective.schedule.likelihood_steps 2"
    may_miss(f"{line} --trainer.default_root_dir whole")
    assert launch([f"{line} {signal('SIGTERM', 4)}"]) == [143]
    may_miss(f"{line} --ckpt_path last")
    assert_same_run("run", "whole")
    assert logged("train/reward/closeness")[0] == (3, pytest.approx(0, abs=1e-6))
    assert len({value for _, value in logged("train/multiplier/short")}) == 3
    write(rule(name="short", guard="Length", max_length=4))
    assert "the requirements" in refusal(f"{line} --ckpt_path last")


def test_closeness_cannot_choose_a_model_that_learns_from_references(train, refusal):
    assert "Give a data.val with references" in refusal(f"{train} --data.train [all.en,all.de]")


def test_devices_agree_on_the_multipliers(train):
    line = f"{train} --trainer.accelerator cpu --trainer.devices 2 --trainer.callbacks+=tests.cli.user_code.Multipliers"
    line += " --model.objective.schedule.likelihood_steps 0"
    write(rule(name="short", guard="Length", max_length=5), rule(when="cat", forbid="[a-m]"))
    assert launch([f"{line} --trainer.max_steps 3"], ranks=2) == [0, 0], Path("stderr0").read_text()
    first, second = ([x for x in Path(f"stdout{n}").read_text().splitlines() if x.startswith("{")] for n in (0, 1))
    assert first == second
    assert len(set(first)) == 3


def test_conflicts_and_rules_out_of_reach_are_stated(may_miss, train):
    rules = {"short": rule(guard="Length", max_length=3), "long": rule(require="...."), "never": rule(require="Ä")}
    write(
        *(
            one | {"guard": one["guard"] | {"init_args": one["guard"]["init_args"] | {"name": n}}}
            for n, one in rules.items()
        )
    )
    line = f"{train} --trainer.max_steps 4 --data.batch_size 16 --model.objective.max_decoding_len 30"
    out = may_miss(f"{line} --data.keep_overlap true --model.translator.add_tokens []").out
    assert "It conflicts with" in out
    assert "never is missed, at 0.0%. No sample ever passed it" in out


def test_what_cannot_work_is_refused_before_training(train, fit, refusal, tiny_folder):
    assert "same vocabulary" in refusal(f"{train} --model.objective.kl_model {tiny_folder('bart')}")
    assert "kl_model needs" in refusal(f"{fit} --model.objective.kl_model {tiny_folder()}")
    write(rule(when="zebra", forbid="a"))
    assert "no requirement applies to any sentence of the training corpus" in refusal(train)
    assert not Path("run/model").exists()


def test_translate_searches_again_only_for_lines_that_fail(seqrl, command, capsys):
    plain = seqrl(command).out.splitlines()
    write(rule(when="dog", forbid=plain[3][0]), rule(name="never", when="yes", require="Ä"))
    with pytest.raises(SystemExit, match="3"):
        seqrl(f"{command} --requirements rules.yaml --search.max_len_b 10 --format jsonl --widest_beam 256")
    out, err = capsys.readouterr()
    lines = [json.loads(line)["nbest"][0] for line in out.splitlines()]
    assert plain[3][0] not in lines[3]["text"]
    assert [line["text"] for line in lines[:3]] == plain[:3]
    assert [line["fails"] for line in lines] == [["never"], *[[]] * 6]
    assert "never still fails on 1 line(s) of the output: 1." in err


def test_translate_names_the_lines_to_which_a_required_word_has_spread(seqrl, command):
    word = seqrl(command).out.splitlines()[0][:2]
    write(rule(name="spread", when="dog", require=word))
    warning = re.search(
        r"spread does not apply, but its word is in .*: (.*)\. Read", seqrl(f"{command} --requirements rules.yaml").err
    )
    assert warning[1].split(", ")[0] == "1"


def test_translate_follows_what_a_model_remembers(may_miss, train, command, refusal):
    write(rule(guard="DoNotTranslate", terms=["dog"]))
    may_miss(f"{train} --trainer.max_steps 1")
    command += " --search.word_reward -5"  # or no output of the random model would end
    assert "dog" in may_miss(f"{command} --model run").out.splitlines()[3]
    assert "dog" not in may_miss(f"{command} --model run --requirements none").out
    assert "also an input" in refusal(f"{command} --requirements rules.yaml --output rules.yaml")


def test_check_gates_any_system_s_outputs(seqrl, refusal, capsys):
    Path("in.txt").write_text("you go\n\nyou stay\nit rains\n")
    Path("out.txt").write_text("du gehst\n\nSie bleiben\nSie regnet\n")
    line = "check --requirements rules.yaml --source in.txt --hypotheses out.txt"
    write(rule(0.5, when="you", forbid="Sie"))
    assert json.loads(seqrl(f"{line} --json -").out)["met"]
    write(rule(0.6, when="you", forbid="Sie"))
    with pytest.raises(SystemExit, match=r"Missed: pattern at 50\.0%, below 60\.0%"):
        seqrl(f"{line} --json result.json")
    out = capsys.readouterr().out
    assert all(text in out for text in ["MISSED", "9.5% to 90.5%", "in.txt:3", "Sie bleiben"])
    [found] = json.loads(Path("result.json").read_text())["requirements"]
    assert (found["passed"], found["applicable"], [one["line"] for one in found["failing"]]) == (1, 2, [3])
    assert "also an input" in refusal(f"{line} --json out.txt")
    assert "differ in length" in refusal(f"{line} --hypotheses val.de")
    assert "search needs --model" in refusal(f"{line} --search.beam_size 2")
    assert "one of --model and --hypotheses" in refusal("check --source in.txt")


@pytest.mark.parametrize(("new", "loops"), [("Das Velo steht da.", False), ("Velo Velo Velo Velo Velo", True)])
def test_the_verdict_shows_changed_outputs_and_warns_of_loops(new, loops):
    def evaluation(text):
        return SimpleNamespace(metrics={}, outputs=[(Example("The bike is there."), text)])

    said = " ".join(summary._quality(evaluation("Das Rad steht da."), evaluation(new)))
    assert f"'Das Rad steht da.' became {new!r}" in said
    assert ("have begun to repeat themselves" in said) == loops


def test_check_says_by_how_much_a_length_is_missed(seqrl, capsys):
    write(rule(guard="Length", min_ratio=1, max_ratio=2))
    Path("a.en").write_text("abc\nabc\n")
    Path("a.de").write_text("abcdefgh\na\n")
    with pytest.raises(SystemExit, match="Missed"):
        seqrl("check --requirements rules.yaml --source a.en --hypotheses a.de")
    printed = capsys.readouterr().out
    assert "'abcdefgh' (8 characters, for at most 6)" in printed
    assert "'a' (1 characters, for at least 3)" in printed
