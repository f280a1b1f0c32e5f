"""A frozen encoder that turns texts into numbers, whatever the trainer around it is doing."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, Literal, get_args

import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from seqrl.data.segments import Segments
from seqrl.errors import if_memory_runs_out, require
from seqrl.hf.loading import count_positions, load_model, load_tokenizer
from seqrl.nn.casting import KeepsFrequencies
from seqrl.nn.devices import choose_device, steady_attention
from seqrl.nn.linear import speed_up_linears

log = logging.getLogger(__name__)

Dtype = Literal["float32", "bfloat16", "float16"]
Readout = Callable[[Any, Tensor], Tensor]  # the model's output and the mask [N, T] -> [N, ...]


class FrozenModel(KeepsFrequencies):
    """A model with its own tokenizer, length limit, device and precision."""

    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        *,
        max_length: int | None,
        batch_size: int,
        device: str | None,
        dtype: Dtype,
    ) -> None:
        super().__init__()
        name = tokenizer.name_or_path
        require(batch_size >= 1, f"batch_size of the evaluator {name!r} must be at least 1, not {batch_size}")
        require(dtype in get_args(Dtype), f"dtype must be one of {', '.join(get_args(Dtype))}, not {dtype!r}")
        self.device = choose_device(device, "the evaluator's device")
        self.model: torch.nn.Module = model.requires_grad_(False).eval()
        self.segments = Segments(tokenizer, count_positions(model), max_length)
        # A decoder's classifier finds an input's end by the config's pad token, whatever the tokenizer's is.
        pad = getattr(model.config.get_text_config(), "pad_token_id", None)
        if has_pad := pad is not None and 0 <= pad < len(tokenizer):
            tokenizer.pad_token_id = pad
        self.batch_size = batch_size if batch_size > 1 and has_pad and self._ignores_padding() else 1
        if self.batch_size < batch_size:
            log.warning("batch_size has no effect, because the evaluator %r cannot take padding: set it to 1.", name)
        self.to(getattr(torch, dtype))
        speed_up_linears(self.model)

    def _ignores_padding(self) -> bool:
        """XLNet, for one, scores a row's last position, and FNet mixes all of them."""
        row = dict(self.segments.tokenizer("a", return_attention_mask=False))
        longer = {name: values * 2 for name, values in row.items()}
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            alone, padded = (self.model(**self.segments.pad(rows))[0][0] for rows in ([row], [row, longer]))
        return torch.allclose(alone, padded[: len(alone)], rtol=0, atol=1e-4 * max(1, float(alone.abs().max())))

    def run(self, inputs: Sequence[Sequence[str]], readout: Readout) -> Tensor:
        """`readout` of the model's output for N inputs of one or more texts each: [N, ...], float32, on the CPU."""

        def read(batch: Any) -> Tensor:
            with steady_attention():
                return readout(self.model(**batch), batch["attention_mask"].bool())

        with torch.inference_mode(False), torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            # Moved only now, because "cuda" means this process's own GPU only once the trainer has started.
            self.model.to(self.device).eval()
            with if_memory_runs_out(f"lower the batch_size of the evaluator {self.segments.tokenizer.name_or_path!r}"):
                return self.segments.apply(read, inputs, self.batch_size, self.device).float().cpu()


def load_trained(
    name: str, auto_class: Any, trust_remote_code: bool, unused: Sequence[str] = ()
) -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
    """A model and its tokenizer. The checkpoint must hold all weights but those of the submodules in `unused`."""
    tokenizer = load_tokenizer(name, trust_remote_code)
    model, _ = load_model(
        name,
        auto_class,
        trust_remote_code=trust_remote_code,
        may_be_new=lambda _, key: key.partition(".")[0] in unused,
        advice="it was not trained as one, and would give random scores",
    )
    return model, tokenizer
