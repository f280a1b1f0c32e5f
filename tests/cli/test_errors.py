from pathlib import Path

import pytest
import torch

FILES = {
    "broken.yaml": b"model:\n  warmup: [1\n data: 2\n",
    "list.yaml": b"- model\n",
    "utf16.yaml": "model:".encode("utf-16"),
    "typo.yaml": b"trainer: {max_step: 1}",
    "deep_typo.yaml": b"model: {objective: {rewards: [{class_path: BLEU, init_args: {wieght: 2}}]}}",
    "val.zh": "猫坐在垫子上\n狗跑回家\n是的\n".encode(),
    "junk.ckpt": b"junk",
}
FUNCTION = "--model.objective.rewards+=Function --model.objective.rewards.function"
BAD_INPUT = {
    "--data.train [train.en,gone.de]": "gone.de",
    "--data.test [test.en,val.de]": "test.en has 4 lines and val.de has 3",
    "--data.train train.en": "the reward 'bleu' needs references, but train.en:1",
    "--data.val val.en": "data.val has no references",
    "--data.val [val.en,val.zh]": "val.en:1 .* script without spaces.* target_lang",
    "--data.val null --data.val_size 8": "val_size: holding out 8 of 8",
    "--data.val null --best.patience 1": "best.patience needs validation",
    "--data.batch_size x": "data.batch_size: expected int$",
    "--model.translator.name .": "cannot load the model '.'",
    "--model.objective.lambda_ratio 2": "lambda_ratio must be between 0 and 1, not 2.0$",
    "--model.objective.lamda_ratio 1": "model.objective: there is no option 'lamda_ratio'$",
    "--model.objective.criterion Nope": "model.objective.criterion: there is no class 'Nope'$",
    "--model.objective.criterion nowhere.Loss": "model.objective.criterion: No module named 'nowhere'$",
    "--model.optimizer.lr fast": "model.optimizer.lr: expected float$",
    "--model.optimizer.lr -1": "optimizer.*learning rate",
    "--model.scheduler StepLR": "model.scheduler: .* required: step_size$",
    "--model.scheduler torch.optim.lr_scheduler.ReduceLROnPlateau": "scheduler: ReduceLROnPlateau",
    f"{FUNCTION} nowhere.reward": "cannot import the reward function 'nowhere.reward'",
    f"{FUNCTION} tests.cli.user_code.not_a_number": r"'not_a_number' .* nan .* train.en:\d",
    "--model.objective.rewards+=tests.cli.user_code.OneScore": r"'one_score' .* one number per output.* train.en:\d",
    "--decoding.metrics+=tests.cli.user_code.OneScore": "'one_score' .* val.en:1",
    "--best.monitor val/blue": "best.monitor is 'val/blue', not one of val/bleu",
    "--trainer.max_step 1": "there is no option 'trainer.max_step'$",
    "--trainer.max_steps 0": "trainer.max_steps",
    "--trainer.max_steps -1 --trainer.max_epochs -1": "trainer.max_steps",
    "--seed_everything -1": "seed_everything",
    "--data.train train.en train.de": "unexpected 'train.de'. A list is one argument",
    "--trainer.precision 12": "trainer.precision: expected one of .*'bf16-mixed'",
    "--trainer.accelerator abacus": "trainer: .*abacus",
    "--trainer.accumulate_grad_batches 0": "trainer.accumulate_grad_batches",
    "--model.translator.source_prefix #de": "'#de' would be a comment",
    "--trainer.default_root_dir train.en/run": "default_root_dir: cannot write",
    "--config gone.yaml": "does not exist.*gone.yaml",
    "--config broken.yaml": "broken.yaml is not valid YAML: .* line 2",
    "--config=list.yaml": "list.yaml must hold groups",
    "--config utf16.yaml": "config: .*UTF-8",
    "--config typo.yaml": "there is no option 'trainer.max_step'$",
    "--config deep_typo.yaml": "model.objective.rewards: there is no option 'wieght'$",
    "--trainer.devices 2 --trainer.strategy ddp_spawn": "trainer.strategy: seqrl runs on one device, with ddp or",
    "--data.encoding klingon": "encoding: there is no text encoding called 'klingon'",
    f"{FUNCTION} tests.cli.user_code.greedy_for_memory": "out of memory: lower data.batch_size.*rl_k",
    "--output mine": "output is for predict.* trainer.default_root_dir",
    "--ckpt_path last": "there is no file run/checkpoints/last.ckpt",
    "--ckpt_path junk.ckpt": "junk.ckpt is damaged",
}


@pytest.mark.parametrize("options", BAD_INPUT)
def test_bad_input_is_one_line_and_leaves_no_folder(seqrl, fit, options):
    for name, content in FILES.items():
        Path(name).write_bytes(content)
    with pytest.raises(SystemExit, match=rf"\Aerror: .*{BAD_INPUT[options]}.*\Z"):
        seqrl(f"{fit} {options}")
    assert not Path("run").exists()


def test_a_checkpoint_of_something_else_is_refused(seqrl, refusal, fit, tiny_folder):
    seqrl(fit)
    test = "test --config run/config.yaml --data.test [test.en,test.de] --ckpt_path"
    assert "holds another model" in refusal(f"{test} best --model.translator.name {tiny_folder('bart')}")
    torch.save({"weight": torch.ones(1)}, "plain.pt")
    assert "plain.pt is not a seqrl checkpoint" in refusal(f"{test} plain.pt")
    torch.save({"state_dict": {}, "pytorch-lightning_version": "2.6.0", "object": Path("x")}, "pickled.ckpt")
    assert "pickled.ckpt is damaged" in refusal(f"{test} pickled.ckpt")
    Path("cut.ckpt").write_bytes(Path("run/checkpoints/last.ckpt").read_bytes()[:5000])
    assert "cut.ckpt is damaged" in refusal(f"{test} cut.ckpt")
    torch.save(torch.load("run/checkpoints/last.ckpt") | {"seqrl_format": 2}, "newer.ckpt")
    assert "newer.ckpt has format 2" in refusal(f"{test} newer.ckpt")


def test_a_bug_in_a_users_reward_keeps_its_traceback(seqrl, fit):
    with pytest.raises(ZeroDivisionError):
        seqrl(f"{fit} {FUNCTION} tests.cli.user_code.buggy")


def test_predict_overwrites_no_input(refusal, fit):
    references = Path("test.de").read_text()
    predict = fit.replace("fit", "predict", 1)
    assert "also an input" in refusal(f"{predict} --data.test [test.en,test.de] --output test.de")
    assert Path("test.de").read_text() == references
