"""Low-rank adapters, which peft puts into a model."""

import math
from dataclasses import dataclass

from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from seqrl.errors import InputError, import_extra, require
from seqrl.hf.anatomy import output_layer


@dataclass(frozen=True)
class LoRA:
    """Train small adapters, and freeze the model.

    Args:
        rank: The adapters' rank. Without one, the whole model is trained.
        alpha: An adapter's output is multiplied by alpha / rank. The default is twice the rank.
        modules: The linear layers to adapt, by the end of their names, as in [q, v]. The default is all but the head.
        embeddings: Train the embeddings and the output layer too, as a new script needs.
    """

    rank: int | None = None
    alpha: float | None = None
    modules: list[str] | None = None
    embeddings: bool | None = None

    def __post_init__(self) -> None:
        require(
            self.rank is not None or (self.alpha, self.modules, self.embeddings) == (None, None, None),
            "lora needs a rank",
        )
        require(self.rank is None or self.rank >= 1, f"lora.rank must be at least 1, not {self.rank}")
        require(self.alpha is None or 0 < self.alpha < math.inf, f"lora.alpha must be above 0, not {self.alpha}")

    def add_to(self, model: PreTrainedModel) -> None:
        if self.rank is None:
            return
        peft = import_extra("peft", "lora", "lora")
        is_transposed = any(isinstance(module, Conv1D) for module in model.modules())
        require(not is_transposed, "lora cannot be merged into this model, whose linear layers are GPT-2's Conv1D")
        for wanted in self.modules or []:
            found = [module for name, module in model.named_modules() if f".{name}".endswith(f".{wanted}")]
            is_inner = [type(m).__name__ == "Linear" and m is not output_layer(model) for m in found]
            require(bool(found) and all(is_inner), f"lora.modules: {wanted!r} is no linear layer inside the model")
        alpha, modules = self.alpha or 2 * self.rank, self.modules or "all-linear"
        try:
            peft.inject_adapter_in_model(peft.LoraConfig(r=self.rank, lora_alpha=alpha, target_modules=modules), model)
        except ValueError as error:
            raise InputError(f"lora: {error}") from error
        for weight in model.parameters():
            if weight.requires_grad:  # in the precision of a base in bf16, most updates would be rounded away
                weight.data = weight.data.float()
        for table in (model.get_input_embeddings(), output_layer(model)) if self.embeddings else ():
            table.weight.requires_grad_()
