"""One or several texts as a single input of an encoder, such as a source, an output and a reference."""

import warnings
from collections.abc import Callable, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from seqrl.errors import require

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

EncoderInput = dict[str, list[int]]  # a model's input, without padding
COUNTED_AT_ONCE = 10_000


class Segments:
    """Joins texts with a tokenizer's special tokens, and cuts the longest until they fit, so that none is lost whole.

    A third text is attached as the second is. Text that spells a special token is never read as one, so an output
    cannot forge a separator. `cut` counts the inputs that were cut so far.

    Args:
        tokenizer: The model's tokenizer.
        positions: The most tokens that the model has positions for, if there is such a limit.
        max_length: The most tokens of an input. By default the model's or the tokenizer's limit.
    """

    def __init__(self, tokenizer: "PreTrainedTokenizerBase", positions: int | None, max_length: int | None) -> None:
        self.tokenizer, self.cut = tokenizer, 0
        self._owner = f"the evaluator {tokenizer.name_or_path!r}"
        self._layouts = {1: _layout(tokenizer, "a"), 2: _layout(tokenizer, "a", "a")}
        unknown = tokenizer.unk_token_id
        self._harmless = {} if unknown is None else dict.fromkeys(tokenizer.all_special_ids, unknown)
        self._has_types = "token_type_ids" in tokenizer.model_input_names
        limit: int = tokenizer.model_max_length  # huge if the tokenizer has none
        self.max_length = min(limit, positions or limit) if max_length is None else max_length
        self._require_room(2)
        require(
            positions is None or self.max_length <= positions,
            f"max_length of {self._owner} must be at most {positions}, not {max_length}",
        )

    def __call__(self, inputs: Sequence[Sequence[str]]) -> list[EncoderInput]:
        """A row for each input, which is a sequence of texts."""
        ids, cut_before = self._tokenize(inputs), self.cut
        rows = [self._join([ids[text] for text in texts]) for texts in inputs]
        if self.cut and not cut_before:
            warnings.warn(
                f"{self._owner} cut {self.cut} of {len(inputs)} inputs to its max_length of {self.max_length} "
                "tokens, and does not see the rest; later cuts are counted without a warning",
                stacklevel=1,
            )
        return rows

    def lengths(self, inputs: Sequence[Sequence[str]]) -> list[int]:
        """The tokens in each input's texts, for a corpus of any size."""
        lengths = []
        for start in range(0, len(inputs), COUNTED_AT_ONCE):
            ids = self._tokenize(part := inputs[start : start + COUNTED_AT_ONCE])
            lengths += [sum(len(ids[text]) for text in texts) for texts in part]
        return lengths

    def fit(self, inputs: Sequence[Sequence[str]]) -> list[bool]:
        """For each input, whether it needs no cut."""
        lengths = zip(inputs, self.lengths(inputs), strict=True)
        return [length <= self._require_room(len(texts)) for texts, length in lengths]

    def apply(
        self, function: Callable[[Any], Tensor], inputs: Sequence[Sequence[str]], batch_size: int, device: torch.device
    ) -> Tensor:
        """[N, ...] in the order of the N inputs. `function` gets batches of like lengths, which need little padding."""
        rows = self(inputs)
        order = torch.tensor([len(row["input_ids"]) for row in rows]).argsort(stable=True)
        batches = (self.pad([rows[n] for n in part.tolist()]).to(device) for part in order.split(batch_size))
        return torch.cat([function(batch) for batch in batches])[order.argsort()]

    def pad(self, rows: Sequence[EncoderInput]) -> Any:
        """Tensors [N, T]. Padding goes right, so that a token's position does not depend on the rest of its batch."""
        return self.tokenizer.pad(
            list(rows), padding=len(rows) > 1, padding_side="right", return_attention_mask=True, return_tensors="pt"
        )

    def _tokenize(self, inputs: Sequence[Sequence[str]]) -> dict[str, list[int]]:
        texts = list(dict.fromkeys(text for texts in inputs for text in texts))
        encoded = self.tokenizer(texts, add_special_tokens=False, split_special_tokens=True, verbose=False)
        # A SentencePiece vocabulary finds its special tokens in text even so.
        rows = ([self._harmless.get(token, token) for token in ids] for ids in encoded["input_ids"])
        return dict(zip(texts, rows, strict=True))

    def _join(self, texts: list[list[int]]) -> EncoderInput:
        lengths = _shortened([len(text) for text in texts], self._require_room(len(texts)))
        self.cut += sum(lengths) < sum(map(len, texts))
        kept = (text[:length] for text, length in zip(texts, lengths, strict=True))
        ids: list[int] = []
        types: list[int] = []
        for special, token_type in self._layout_of(len(texts)):
            tokens = next(kept) if special is None else [special]
            ids += tokens
            types += [token_type] * len(tokens)
        return {"input_ids": ids} | ({"token_type_ids": types} if self._has_types else {})

    def _layout_of(self, count: int) -> list[tuple[int | None, int]]:
        if count not in self._layouts:
            pair = self._layouts[2]
            first, second = (place for place, (special, _) in enumerate(pair) if special is None)
            self._layouts[count] = pair[: first + 1] + pair[first + 1 : second + 1] * (count - 1) + pair[second + 1 :]
        return self._layouts[count]

    def _require_room(self, count: int) -> int:
        """How many tokens `count` texts may have together."""
        least = len(self._layout_of(count))
        require(
            self.max_length >= least, f"max_length of {self._owner} must be at least {least}, not {self.max_length}"
        )
        return self.max_length - least + count


def _layout(tokenizer: "PreTrainedTokenizerBase", *probes: str) -> list[tuple[int | None, int]]:
    """The id and the token type of each special token around the probes, with None for the id of a text."""
    encoded = tokenizer(*probes, return_special_tokens_mask=True, return_token_type_ids=True)
    width = len(tokenizer(probes[0], add_special_tokens=False)["input_ids"])
    tokens = zip(encoded["input_ids"], encoded["special_tokens_mask"], encoded["token_type_ids"], strict=True)
    layout: list[tuple[int | None, int]] = []
    for token, special, token_type in tokens:
        layout.append((token if special else None, token_type))
        list(islice(tokens, 0 if special else width - 1))  # a probe may be several tokens
    return layout


def _shortened(lengths: list[int], room: int) -> list[int]:
    """The lengths after taking tokens from the longest until their sum is at most `room`."""
    kept = list(lengths)
    for done, place in enumerate(sorted(range(len(lengths)), key=lengths.__getitem__)):
        kept[place] = min(lengths[place], room // (len(lengths) - done))
        room -= kept[place]
    return kept
