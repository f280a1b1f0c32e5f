"""The rule that an output reproduces its source's bracketed tree (Balakrishnan et al. 2019)."""

import re
from collections.abc import Sequence
from functools import cache, partial

import torch
from torch import Tensor

from seqrl.core.encoded import Context, Encoded
from seqrl.core.vocabulary import Vocabulary
from seqrl.errors import require
from seqrl.records import Example
from seqrl.search.rules.base import Rule, ban
from seqrl.search.rules.brackets import State, Tree


class TreeConstraints(Rule):
    """Bans every token after which the output could no longer have the source's tree, and the EOS until it has.

    It reads the tokens' text, so a label may take any number of them. With `order_constr`, the children of a JOIN node
    keep their order.
    """

    needs_log_probs = False

    def __init__(self, order_constr: bool = False) -> None:
        self.order_constr = order_constr
        self._pieces: dict[Vocabulary, _Pieces] = {}  # which every copy of the rule shares

    def check(self, examples: Sequence[Example]) -> None:
        for example in examples:
            self._tree_of(example)

    def prepare(self, encoded: Encoded, limits: Tensor) -> None:
        vocabulary, examples = encoded.vocabulary, encoded.batch.examples
        if vocabulary not in self._pieces:
            self._pieces[vocabulary] = _Pieces(vocabulary)
        pieces, trees = self._pieces[vocabulary], list(map(self._tree_of, examples))
        for example, tree in zip(examples, trees, strict=True):
            for bracket in (f"[{node.label} ]" for node in tree.nodes):
                [tokens] = vocabulary.exact_tokens([bracket], f"the tree of {example.describe()}")
                require(
                    "".join(pieces.texts[token] for token in tokens).split() == bracket.split(),
                    f"the tree of {example.describe()}: the model's tokens split a character of {bracket!r}",
                )
        self._texts, self._trees = pieces.texts, trees
        self._after = [cache(tree.after) for tree in trees]
        self._banned = [cache(partial(pieces.banned, tree)) for tree in trees]

    def __call__(self, scores: Tensor, context: Context) -> Tensor:
        rows = zip(
            context.source.tolist(), context.outputs.tokens.tolist(), context.outputs.lengths.tolist(), strict=True
        )
        masks = []
        for source, tokens, length in rows:
            state: State | None = self._trees[source].start
            for token in tokens[:length]:
                state = self._after[source](state, self._texts[token])
            masks.append(self._banned[source](state))
        ban(scores, torch.stack(masks).to(scores.device))
        return scores

    def _tree_of(self, example: Example) -> Tree:
        return Tree(example.source, self.order_constr, example.describe())


class _Pieces:
    """A vocabulary's texts, arranged so that a state's bans need no pass over all of them."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.texts, self._eos = vocabulary.texts_of_tokens(), vocabulary.eos
        self._with_brackets = [token for token, text in enumerate(self.texts) if "[" in text or "]" in text]
        # Inside a label, any other token is judged by its start: its first word, and a space if one follows.
        self._by_start: dict[str, list[int]] = {}
        for token, text in enumerate(self.texts):
            if "[" not in text and "]" not in text:
                self._by_start.setdefault(re.sub(r"\s.*", " ", text, flags=re.DOTALL), []).append(token)

    def banned(self, tree: Tree, state: State | None) -> Tensor:
        """[V]"""
        if state is None:  # a row that has ended, and goes on with any tokens until it is dropped
            return torch.zeros(len(self.texts), dtype=torch.bool)
        banned = torch.full((len(self.texts),), state.label is not None)
        if state.label is not None:
            for rest in (label[len(state.label) :] for label in tree.labels(state) if label.startswith(state.label)):
                for end in range(1, len(rest) + 2):
                    banned[self._by_start.get(f"{rest} "[:end], [])] = False
        verdicts = [tree.after(state, self.texts[token]) is None for token in self._with_brackets]
        banned[self._with_brackets] = torch.tensor(verdicts, dtype=torch.bool)
        banned[self._eos] = not tree.is_complete(state)
        return banned
