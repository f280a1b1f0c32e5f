"""Picks the fastest implementation that computes what the model's own forward pass does."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from seqrl.core.encoded import Encoded, Prefixes
from seqrl.core.vocabulary import Vocabulary
from seqrl.errors import InputError
from seqrl.models.codecs.base import Codec
from seqrl.models.generic import in_mode
from seqrl.models.tuned.encoded import Tuned
from seqrl.models.tuned.families import Unsupported
from seqrl.models.tuned.steppers import TunedStepper
from seqrl.nn.devices import uses_tf32
from seqrl.nn.linear import compute_dtype, fixed_weights
from seqrl.records import Batch, Sequences, WaitK

log = logging.getLogger(__name__)

FORCED = "teacher forcing"

Implementation = Callable[[PreTrainedModel, Batch, Vocabulary, bool, bool], Encoded]
"""The two switches are for dropout, and for computing layers again in the backward pass."""

COMPARED = 8  # parameters, from the first layer to the last. All gradients of a large model would not fit twice.
LARGEST_COMPARED = 2**22  # numbers in one


class Implementations:
    """Checks once for each device and precision, with and without gradient, and when the model changes modules."""

    def __init__(self, codec: Codec, tuned: bool) -> None:
        self._codec = codec
        self._candidates: list[Any] = [kind for kind in codec.implementations if tuned or not issubclass(kind, Tuned)]
        self._chosen: dict[tuple[object, ...], Implementation] = {}
        self._reported: set[str] = set()

    def choose(self, model: PreTrainedModel) -> Implementation:
        trains = torch.is_grad_enabled() and any(parameter.requires_grad for parameter in model.parameters())
        state = model.device, model.dtype, compute_dtype(next(model.parameters())), trains, *map(type, model.modules())
        if state not in self._chosen:
            self._chosen[state] = self._check(model, trains)
        return self._chosen[state]

    def _check(self, model: PreTrainedModel, trains: bool) -> Implementation:
        name, slow_because = model.name_or_path or type(model).__name__, None
        for implementation in self._candidates:
            with_gradient = trains and issubclass(implementation, Tuned)  # the others are the model's own
            if (problem := mismatch(model, implementation, self._codec, with_gradient)) is None:
                if slow_because and slow_because not in self._reported:
                    self._reported.add(slow_because)
                    log.warning("Running %r through its own forward pass, which is slower: %s.", name, slow_because)
                return cast(Implementation, implementation)
            slow_because = problem
        how = "" if self._codec.settings.wait_k is None else " with wait_k"
        raise InputError(f"seqrl cannot serve the model {name!r}{how}: {slow_because}")


@fixed_weights(int8=False)
def mismatch(
    model: PreTrainedModel, implementation: Implementation, codec: Codec, with_gradient: bool = False
) -> str | None:
    """Why stepping or teacher forcing on a small padded batch differs from each source's forward pass, or None."""
    vocabulary = codec.vocabulary
    a, b, c = [token for token in range(vocabulary.size)[:8] if token != vocabulary.pad][-3:]
    batch = codec.probe([a, b, c]).to(model.device)
    batch.audio = batch.audio and [features.to(model.dtype) for features in batch.audio]
    targets = Sequences(torch.tensor([[[b, a]], [[c, b]]]), torch.tensor([[2], [2]])).to(model.device)

    def both_ways(batch: Batch) -> dict[str, Tensor]:
        """[B, 2, V] each"""
        encoded = implementation(model, batch, vocabulary, False, False)
        logits = {"stepping": _stepped(encoded, targets)}
        if not batch.prompt.is_cpu:  # there a second search replays what the first has recorded
            logits["stepping again"] = _stepped(encoded, targets)
        logits_of = encoded.force(Prefixes.of(targets))
        return logits | {FORCED: logits_of(slice(None)).view_as(logits["stepping"])}

    def forward() -> Tensor:
        """[B, 2, V]"""
        with in_mode(model, training=False):
            passes = (model(**codec.forward_arguments(batch, n, targets.tokens[n, 0, :1])) for n in range(2))
            return torch.stack([output.logits[0, -2:] for output in passes])

    def is_rounding(way: str, logits: Tensor, expected: Tensor) -> bool:
        """Autocast can move a trained model's own logits by more than any fixed tolerance, and at single places by
        several times as much. So ours must be right without it, and with it typically no further off than those.
        """
        with torch.no_grad(), torch.autocast(model.device.type, enabled=False):
            exact, ours = forward(), both_ways(batch)[way]
        error, own_error = ((rounded - exact).abs().amax(-1).median() for rounded in (logits, expected))
        return _close(ours, exact) and bool(error <= 2 * own_error)

    try:
        with torch.set_grad_enabled(with_gradient):
            expected, by_way = forward(), both_ways(batch)
            if not expected.isfinite().all():
                return "its forward pass gives NaN or infinity; if the precision is fp16, use bf16"
            for name, logits in by_way.items():
                if not (_close(logits, expected) or is_rounding(name, logits, expected)):
                    return f"{name} differs from its forward pass"
            if codec.settings.wait_k is not None and _reads_ahead(both_ways, batch):
                return "under wait_k it sees source tokens that have not been read"
            if with_gradient and _gradient_mismatch(model, by_way[FORCED], expected):
                with torch.autocast(model.device.type, enabled=False):  # one that is really wrong is so without it
                    return _gradient_mismatch(model, both_ways(batch)[FORCED], forward())
            return None
    except torch.OutOfMemoryError:
        raise  # a slower path needs more
    except Unsupported as error:
        return str(error)
    except (AttributeError, IndexError, RuntimeError, TypeError, ValueError) as error:
        return f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
    finally:
        torch.clear_autocast_cache()  # see `Loop.run`


def _stepped(encoded: Encoded, targets: Sequences) -> Tensor:
    """[B, 2, V] two steps, between which the cache grows."""
    stepper, rows = encoded.start(1), torch.arange(2, device=targets.tokens.device)
    first = stepper.advance(encoded.batch.prompt[:, -1], rows).logits.clone()
    if isinstance(stepper, TunedStepper):
        stepper.grow_next()
    return torch.stack([first, stepper.advance(targets.tokens[:, 0, 0], rows).logits], dim=1)


def _reads_ahead(both_ways: Callable[[Batch], dict[str, Tensor]], batch: Batch) -> bool:
    """Whether two steps of wait-1 change with the third source token."""
    lengths = batch.source.lengths
    batch = replace(batch, wait_k=WaitK(1, 0 * lengths, lengths - 1))
    changed = batch.source.tokens.clone()
    changed[:, 2] = changed[:, 0]
    before, after = both_ways(batch), both_ways(replace(batch, source=Sequences(changed, lengths)))
    return not all(torch.allclose(before[name], after[name], atol=1e-5) for name in before)


def _close(logits: Tensor, expected: Tensor) -> bool:
    tolerance = 5e-2 if logits.itemsize < 4 else 1e-2 if uses_tf32(logits.device) else 1e-3
    return bool((logits - expected).abs().max() <= tolerance * expected.abs().max())


def _gradient_mismatch(model: nn.Module, logits: Tensor, expected: Tensor) -> str | None:
    """Why the gradients of two versions of the same logits [..., V] differ, or None."""
    reached, wanted = _leaves(logits), _leaves(expected)
    trained = {name: parameter for name, parameter in model.named_parameters() if id(parameter) in wanted}
    if lost := [name for name, parameter in trained.items() if id(parameter) not in reached]:
        return f"{len(lost)} of {len(trained)} parameters get no gradient, such as {lost[0]}"
    small = [name for name, parameter in trained.items() if parameter.numel() <= LARGEST_COMPARED]
    if not (names := small[:: max(1, len(small) // COMPARED)]):
        return None
    ours, theirs = (
        torch.autograd.grad(version.float().log_softmax(-1)[..., -1].sum(), [trained[name] for name in names])
        for version in (logits, expected)
    )
    errors = torch.stack([(our - their).float().norm() for our, their in zip(ours, theirs, strict=True)])
    sizes = torch.stack([gradient.float().norm() for gradient in theirs])
    # In half precision this only tells a gradient that is missing, doubled or reversed. One that is 0 is all rounding.
    tolerance = 0.05 if logits.dtype.itemsize >= 4 else 0.5
    wrong = (errors > tolerance * (sizes + 0.01 * sizes.max())).tolist()
    return f"the gradient of {names[wrong.index(True)]} differs from its forward pass's" if any(wrong) else None


def _leaves(tensor: Tensor) -> set[int]:
    """The ids of the parameters that a backward pass would reach."""
    seen, waiting = set(), [tensor.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return {id(node.variable) for node in seen if hasattr(node, "variable")}
