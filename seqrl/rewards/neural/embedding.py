"""The cosine of two sentence embeddings as a reward."""

from collections.abc import Sequence

import torch
import transformers
from torch import Tensor

from seqrl.errors import require
from seqrl.hf.loading import load_config
from seqrl.rewards.neural.frozen_encoder import Dtype, FrozenModel, load_trained
from seqrl.rewards.neural.pair_reward import ComparedWith, Evaluator
from seqrl.rewards.neural.pooling import read_recipe


class EmbeddingSimilarity(Evaluator):
    """The cosine between the output's embedding and a reference's or the source's. A negative cosine counts as 0.

    An untranslated copy of the source scores 1 against the source, and with a multilingual model nearly 1 against
    the reference too.

    Args:
        model: Hub name or folder of a sentence-transformers model, or of any encoder, which is then mean-pooled.
        compare_with: What the output is compared with. Of several references, the best one counts.
        max_length: The most tokens in a text. By default the model's `max_seq_length`, or else its limit.
        allow_cuts: Score what fits of a longer input. By default it gets the lowest score, 0.
        batch_size: Texts per forward pass.
        device: Where the model runs. By default CUDA or MPS, if there is one.
        dtype: The model's precision, whatever the trainer's is.
        trust_remote_code: Whether to run code that comes with the model.
        weight: What the score is multiplied by in the total.
        name: The name in the logs. By default embedding_similarity.
    """

    def __init__(
        self,
        model: str,
        *,
        compare_with: ComparedWith = "reference",
        max_length: int | None = None,
        allow_cuts: bool | None = None,
        batch_size: int = 32,
        device: str | None = None,
        dtype: Dtype = "float32",
        trust_remote_code: bool = False,
        weight: float = 1.0,
        name: str | None = None,
    ) -> None:
        super().__init__(model, compare_with, weight, name, allow_cuts)
        config = load_config(model, trust_remote_code)
        self.recipe = read_recipe(model)
        require(not config.is_encoder_decoder, f"the evaluator {model!r} is an encoder-decoder, not an embedding model")
        self.frozen = FrozenModel(
            *load_trained(model, transformers.AutoModel, trust_remote_code, unused=["pooler"]),
            max_length=self.recipe.max_length if max_length is None else max_length,
            batch_size=batch_size,
            device=device,
            dtype=dtype,
        )

    def compare(self, pairs: Sequence[tuple[str, ...]]) -> Tensor:
        texts = list(dict.fromkeys(text for pair in pairs for text in pair))
        vectors = dict(zip(texts, self._embed(texts), strict=True))
        left = torch.stack([vectors[text] for text, _ in pairs])  # [N, D]
        right = torch.stack([vectors[text] for _, text in pairs])  # [N, D]
        return torch.cosine_similarity(left, right).clamp(0, 1)

    def _model_inputs(self, pair: tuple[str, ...]) -> list[tuple[str, ...]]:
        return [(text.strip().lower() if self.recipe.lowercase else text.strip(),) for text in pair]

    def _embed(self, texts: Sequence[str]) -> Tensor:
        """[texts, D]"""
        inputs = self._model_inputs(tuple(texts))
        return self.frozen.run(inputs, lambda output, mask: self.recipe.pool(output.last_hidden_state.float(), mask))
