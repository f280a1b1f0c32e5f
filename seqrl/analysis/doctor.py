"""`seqrl doctor`: does the same work with seqrl and in the plain way, compares the results, and times both."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig

from seqrl.models import HFTranslator
from seqrl.nn.devices import uses_tf32
from seqrl.objective import Objective, SamplingOptions
from seqrl.records import Batch, Example, Sequences
from seqrl.rewards import ChrF
from seqrl.search import SearchOptions

Result = TypeVar("Result")

SAMPLES, TOKENS, SMOOTHING = 4, 32, 0.1
UPDATE = 1.02  # a factor on the weights, large enough to show a step that still reads the earlier ones
SECONDS = 60  # for the timed work. A trial on one source tells how many fit.
MOST_TRAINED = 2**28  # numbers. Of a larger model only every n-th parameter gets a gradient, so that two of them fit.
# The most by which the mean log-probability, in nats, and the gradient, as a share of its norm, may differ.
FULL_PRECISION, HALF_PRECISION = (0.002, 0.02), (0.1, 0.3)


@dataclass(frozen=True)
class Finding:
    work: str
    is_right: bool
    evidence: str
    seconds: float
    plain_seconds: float
    first_output: str | None = None


def examine(translator: HFTranslator, examples: Sequence[Example]) -> tuple[int, list[Finding]]:
    """How many of the examples were used, and a finding for each kind of work."""
    trained = [parameter for parameter in translator.eval().parameters() if parameter.requires_grad]
    every = math.ceil(sum(parameter.numel() for parameter in trained) / MOST_TRAINED)
    for place, parameter in enumerate(trained):
        parameter.requires_grad_(place % every == 0)

    def findings(count: int) -> list[Finding]:
        return list(_findings(translator, translator.collate(examples[:count]).to(translator.device)))

    _, trial_seconds = _timed(translator.device, partial(findings, 1))
    count = max(1, min(len(examples), int(SECONDS / trial_seconds)))
    if translator.device.type != "cpu":  # where new shapes are recorded first, and must then outlast an update
        findings(count)
        with torch.no_grad():
            for parameter in trained:
                parameter.mul_(UPDATE)
    return count, findings(count)


def _findings(translator: HFTranslator, batch: Batch) -> Iterator[Finding]:
    plain, search = Plain(translator), SamplingOptions(temperature=1.0, min_len=0)
    objective = Objective([ChrF()], rl_k=SAMPLES, max_decoding_len=TOKENS, search=search, label_smoothing=SMOOTHING)
    is_full = translator.model.dtype == torch.float32 and not uses_tf32(translator.device)
    most_gap, most_error = FULL_PRECISION if is_full else HALF_PRECISION
    timed = partial(_timed, translator.device)

    with torch.no_grad():
        searcher = SearchOptions(min_len=0, max_len_b=TOKENS).build()
        best, seconds = timed(lambda: searcher(translator.encode(batch)))
        theirs, plain_seconds = timed(partial(plain.generate, batch, TOKENS))
        lengths = (best.lengths - best.finished.long())[:, 0].tolist()
        same = sum(best.tokens[n, 0, : lengths[n]].tolist() == tokens for n, tokens in enumerate(theirs))
        # A near tie may go either way, so a token counts as right if it is as likely as the plain model's best.
        wanted = plain.log_probs(batch, best, drawn=False), plain.best_log_probs(batch, best)
        gap = max(float((best.log_probs[best.mask] - log_probs).abs().mean()) for log_probs in wanted)
    evidence = f"{same} of {len(batch)} outputs are the same, and log-probabilities differ by {gap:.1e}"
    text = translator.vocabulary.detokenize(best)[0][0]
    yield Finding("Greedy search", gap <= most_gap, evidence, seconds, plain_seconds, text)

    with torch.no_grad():
        (rollout, _), seconds = timed(lambda: objective.roll_out(translator, translator.encode(batch), 0, 0))
        plain_seconds, samples = timed(partial(plain.generate, batch, TOKENS, SAMPLES))[1], rollout.samples
        gap = float((samples.log_probs[samples.mask] - plain.log_probs(batch, samples, drawn=True)).abs().mean())
    yield Finding("Sampling", gap <= most_gap, f"log-probabilities differ by {gap:.1e}", seconds, plain_seconds)

    gradient = partial(_gradient, [parameter for parameter in translator.parameters() if parameter.requires_grad])
    actual, seconds = timed(lambda: gradient(objective(translator, batch, rollout=rollout).loss))
    expected, plain_seconds = timed(lambda: gradient(plain.loss(batch, samples, rollout.rewards, SMOOTHING)))
    error = _norm([part - plain_part for part, plain_part in zip(actual, expected, strict=True)]) / _norm(expected)
    yield Finding("Gradient", error <= most_error, f"it differs by {error:.1e} of its norm", seconds, plain_seconds)


def _gradient(parameters: Sequence[Tensor], loss: Tensor) -> Sequence[Tensor]:
    return torch.autograd.grad(loss, parameters, materialize_grads=True)


def _norm(tensors: Sequence[Tensor]) -> float:
    return math.hypot(*(float(tensor.float().norm()) for tensor in tensors))


def _timed(device: torch.device, work: Callable[[], Result]) -> tuple[Result, float]:
    start, result = time.perf_counter(), work()
    torch.zeros((), device=device).item()  # waits for that device's work
    return result, time.perf_counter() - start


class Plain:
    """Searching and the loss as they are usually written, with transformers' `generate` and padded forward passes.

    It takes the translator's model and its tokens, and replaces the model's stored generation settings.
    """

    def __init__(self, translator: HFTranslator) -> None:
        self._model: Any = translator.model
        self._codec, vocabulary = translator.codec, translator.vocabulary
        self._ends, self._pad = [vocabulary.eos, *vocabulary.other_ends], vocabulary.pad
        self._banned = sorted({vocabulary.pad, *vocabulary.banned} - {*self._ends})
        self._model.generation_config = GenerationConfig(
            eos_token_id=self._ends, pad_token_id=self._pad, suppress_tokens=self._banned or None
        )

    @torch.no_grad()
    def generate(self, batch: Batch, tokens: int, samples: int | None = None) -> list[list[int]]:
        """Greedy outputs, or so many samples of each source, without their last stop token."""
        side = "right" if self._model.config.is_encoder_decoder else "left"
        inputs = self._inputs(batch, [(place, batch.prompt[0, :0]) for place in range(len(batch))], side)
        start = inputs.get("decoder_input_ids", inputs["input_ids"])
        drawing = {} if samples is None else {"do_sample": True, "top_k": 0, "num_return_sequences": samples}
        outputs = self._model.generate(
            **inputs, max_new_tokens=tokens, decoder_start_token_id=int(start[0, 0]), **drawing
        )
        rows = outputs[:, start.size(1) :].tolist()
        return [row[: next((at for at, token in enumerate(row) if token in self._ends), None)] for row in rows]

    def best_log_probs(self, batch: Batch, outputs: Sequences) -> Tensor:
        """[M] of the likeliest token in the place of each real token of outputs [B, K, T]."""
        return self._distributions(batch, outputs).amax(-1)

    def log_probs(self, batch: Batch, outputs: Sequences, drawn: bool) -> Tensor:
        """[M] of the real tokens of outputs [B, K, T]. Stop tokens add up if the outputs were `drawn`."""
        log_probs, tokens = self._distributions(batch, outputs), outputs.tokens[outputs.mask]
        ends = tokens.new_tensor(self._ends)
        ending = log_probs[:, ends].logsumexp(-1) if drawn else log_probs[:, ends].amax(-1)
        return torch.where(tokens == self._ends[0], ending, log_probs.gather(1, tokens[:, None])[:, 0])

    def loss(self, batch: Batch, samples: Sequences, rewards: Tensor, smoothing: float) -> Tensor:
        """The mean of cross-entropy and of REINFORCE, whose baseline is the mean of the other `rewards` [B, K]."""
        assert batch.target is not None
        advantages = rewards - (rewards.sum(1, keepdim=True) - rewards) / (rewards.size(1) - 1)
        by_token = advantages[..., None].expand_as(samples.tokens)[samples.mask]
        reinforce = -(by_token * self.log_probs(batch, samples, drawn=True)).sum() / rewards.numel()
        references = Sequences(batch.target.tokens[:, None], batch.target.lengths[:, None])
        logits, tokens = self._logits(batch, references), references.tokens[references.mask]
        return (reinforce + F.cross_entropy(logits, tokens, label_smoothing=smoothing)) / 2

    def _distributions(self, batch: Batch, outputs: Sequences) -> Tensor:
        """[M, V]"""
        banned = outputs.tokens.new_tensor(self._banned)
        return self._logits(batch, outputs).index_fill(1, banned, -torch.inf).log_softmax(-1)

    def _logits(self, batch: Batch, outputs: Sequences) -> Tensor:
        """[M, V] from which the real tokens of outputs [B, K, T] are predicted."""
        count, lengths = outputs.tokens.size(1), outputs.lengths.flatten().tolist()
        rows = [(n // count, row[: lengths[n] - 1]) for n, row in enumerate(outputs.tokens.flatten(0, 1))]
        logits: Tensor = self._model(**self._inputs(batch, rows, "right"), use_cache=False).logits
        is_apart = self._model.config.is_encoder_decoder
        leads = torch.full_like(batch.source.lengths, batch.prompt.size(1)) if is_apart else batch.source.lengths
        steps = torch.arange(logits.size(1), device=logits.device) - (leads.repeat_interleave(count)[:, None] - 1)
        return logits[(steps >= 0) & (steps < outputs.lengths.flatten()[:, None])].float()

    def _inputs(self, batch: Batch, rows: Sequence[tuple[int, Tensor]], side: str) -> dict[str, Tensor]:
        """For each source's place in the batch, followed by some tokens."""
        arguments = [self._codec.forward_arguments(batch, place, tokens) for place, tokens in rows]
        ids = {name: [row[name][0] for row in arguments] for name in arguments[0] if name.endswith("ids")}
        inputs = {name: pad_sequence(lines, True, self._pad, side) for name, lines in ids.items()}
        inputs["attention_mask"] = pad_sequence([torch.ones_like(line) for line in ids["input_ids"]], True, 0, side)
        return inputs
