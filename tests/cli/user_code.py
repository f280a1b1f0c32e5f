"""What a user might write, and name in a config."""

import os
import signal

import torch
from pytorch_lightning import Callback

from seqrl.criteria import Criterion, SelfCritical
from seqrl.records import Loss
from seqrl.rewards import Guard, Reward
from seqrl.search import Rule, ban


def vowels(example, hypothesis):
    return sum(letter in "aeiou" for letter in hypothesis) / 10


def not_a_number(example, hypothesis):
    return float("nan")


def buggy(example, hypothesis):
    return 1 / 0


class OneScore(Reward):
    def score(self, examples, hypotheses):
        return [0.5]


class Scripted(Reward):
    """Gives every output the next of `values` at each decoding, and the last one from then on."""

    def __init__(self, values: list[float]):
        self.values = list(values)

    def score(self, examples, hypotheses):
        return [self.values.pop(0) if len(self.values) > 1 else self.values[0]] * len(hypotheses)


class Constant(Criterion):
    def __init__(self, value: float):
        self.value = value

    def __call__(self, scores, rollout):
        return Loss(0 * scores.log_probs.sum() + self.value, torch.tensor(1))


class OnlyBelow(Rule):
    def __init__(self, limit: int):
        self.limit = limit

    def __call__(self, scores, context):
        ban(scores[:, self.limit :])
        return scores


def letter_of_line(batch_id, input_ids):
    """With the tiny T5, the first line becomes "a", the second "b", and so on."""
    return [4 + batch_id] if len(input_ids) == 1 else [1]


def characters(example, hypothesis):
    return len(hypothesis)


class PrintBatches(Callback):
    def on_train_batch_start(self, trainer, module, batch, index):
        print("batch", [example.id for example in batch.examples], "and", [e.id for e in batch.parallel.examples])


def greedy_for_memory(example, hypothesis):
    return torch.empty(2**50).sum()


def letters(example, hypothesis):
    """It tells almost any two outputs apart, so that every step has advantages."""
    return sum(map(ord, hypothesis)) / 1000


class Signal(Callback):
    """Sends its own process a signal in a hook, once that many updates have been made."""

    def __init__(self, name: str, step: int, hook: str = "on_after_backward", rank: int = 0):
        def send(trainer, *_):
            if (trainer.global_step, trainer.global_rank, trainer.state.fn) == (step, rank, "fit"):
                os.kill(os.getpid(), getattr(signal, name))

        setattr(self, hook, send)


class Fail(Callback):
    """Raises in a hook, once that many updates have been made."""

    def __init__(self, step: int, hook: str, rank: int = 0):
        def fail(trainer, *_):
            if (trainer.global_step, trainer.global_rank, trainer.state.fn) == (step, rank, "fit"):
                raise RuntimeError("a bug")

        setattr(self, hook, fail)


def letters_on_first_rank(example, hypothesis):
    return letters(example, hypothesis) * (torch.distributed.get_rank() == 0)


class InfiniteOnce(SelfCritical):
    """On the second process, at its second step."""

    calls = 0

    def __call__(self, scores, rollout):
        loss, self.calls = super().__call__(scores, rollout), self.calls + 1
        return (
            Loss(loss.total * torch.inf, loss.count) if (torch.distributed.get_rank(), self.calls) == (1, 2) else loss
        )


class ScriptedFailures(Guard):
    """At each validation of val.en, it fires on the next number of its lines."""

    def __init__(self, failures: list[int]):
        self.failures = list(failures)

    def fires(self, example, hypothesis):
        if not example.origin.startswith("val"):
            return False
        if example.id == 0:
            self.count = self.failures.pop(0) if self.failures else 0
        return example.id < self.count


class Multipliers(Callback):
    def on_train_batch_end(self, trainer, module, *_):
        print(module.objective.prices.state_dict(), flush=True)


class PrintShares(Callback):
    """How much this process holds of the weights, the starting model's, the gradients and the optimizer's moments."""

    def on_before_optimizer_step(self, trainer, module, optimizer):
        if trainer.global_step == 1:
            weights, [start] = list(module.parameters()), module.frozen_models()
            gradients = [weight.grad for weight in weights if weight.requires_grad]
            kinds = weights, list(start.parameters()), gradients, [own["exp_avg"] for own in optimizer.state.values()]
            shares = [sum(t.to_local().numel() for t in kind) / sum(t.numel() for t in kind) for kind in kinds]
            print("shares", shares, flush=True)
