"""A limit on an output's characters or words, as a rule of the search."""

from collections.abc import Sequence

import torch
from torch import Tensor

from seqrl.core.encoded import Context, Encoded
from seqrl.core.vocabulary import Vocabulary
from seqrl.data.words import shown
from seqrl.records import Example
from seqrl.rewards import Length
from seqrl.search import Rule, ban

NEVER = -1e9  # in place of -inf, whose sum has no gradient


class LengthBudget(Rule):
    """Ends an output where its next token would not fit. Such an output counts as cut, and so fails every requirement.

    Args:
        length: Its upper limits are the budget, as in {max_ratio: 1.1} or {column: room}.
    """

    def __init__(self, length: Length) -> None:
        self.length = length
        self._known: dict[Vocabulary, Tensor] = {}  # the rule's copies share it

    def check(self, examples: Sequence[Example]) -> None:
        self.length.check(examples)

    def prepare(self, encoded: Encoded, limits: Tensor) -> None:
        if (vocabulary := encoded.vocabulary) not in self._known:
            measure, texts = self.length.measure, vocabulary.texts_of_tokens()
            with torch.inference_mode(False):  # the loss uses it too
                sizes = [
                    [measure(f"{before}{text}a") - measure(f"{before}a") for text in texts] for before in ("", "a")
                ]
                self._known[vocabulary] = torch.tensor(sizes)
        self._sizes = self._known[vocabulary].to(limits.device)  # [2, V] what a token adds as the first, and later
        first_word = self.length.unit == "words"  # the sizes count only the words after it
        most = [self.length.limits(example)[1] - first_word for example in encoded.batch.examples]
        # What is put back for the stand-ins takes room too.
        for b, source in enumerate(encoded.batch.protected or ()):
            whole = shown(encoded.batch.examples[b], source.source)
            most[b] -= self.length.measure(whole) - self.length.measure(source.text)
        self._most = limits.float().new_tensor(most)  # [B]
        self._cut: set[tuple[int, ...]] = set()  # a source's place, and a prefix after which an EOS is a cut

    def __call__(self, scores: Tensor, context: Context) -> Tensor:
        outputs, eos = context.outputs, context.vocabulary.eos
        is_later = (torch.arange(outputs.tokens.size(1), device=scores.device) > 0).long()
        room = self._most[context.source] - (self._sizes[is_later, outputs.tokens] * outputs.mask).sum(-1)  # [N]
        over = self._sizes[(outputs.lengths > 0).long()] > room[:, None]  # [N, V]
        over[:, eos] = False
        # The EOS takes over the probability of all that does not fit, so the loss sees why an output ended.
        spilled = scores.clamp(min=NEVER).masked_fill(~over, NEVER).logsumexp(-1)
        ending = torch.where(over.any(-1), torch.logaddexp(scores[:, eos].clamp(min=NEVER), spilled), scores[:, eos])
        if context.chosen is None:
            self._cut.update(_keys(context, over.any(-1) & (spilled > scores[:, eos]), without=0))
        scores = scores.index_copy(1, over.new_tensor([eos], dtype=torch.long), ending[:, None])
        ban(scores, over)
        return scores

    def cuts_off(self, context: Context) -> Tensor:
        keys = _keys(context, torch.ones_like(context.alive), without=1)
        return context.alive.new_tensor([key in self._cut for key in keys])


def _keys(context: Context, rows: Tensor, without: int) -> list[tuple[int, ...]]:
    """Those rows' sources and tokens, `without` so many at their ends."""
    parts = (part[rows].tolist() for part in (context.source, context.outputs.tokens, context.outputs.lengths))
    return [(source, *tokens[: length - without]) for source, tokens, length in zip(*parts, strict=True)]
