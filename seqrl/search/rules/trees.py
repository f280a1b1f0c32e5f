"""The rule that an output reproduces its source's bracketed tree (Balakrishnan et al. 2019).

A tree is written as `[inform [city Bern ] ]`. `Tree` is an automaton that accepts the texts with a given one.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import torch
from torch import Tensor

from seqrl.core.encoded import Context, Encoded
from seqrl.core.vocabulary import Vocabulary
from seqrl.errors import require
from seqrl.records import Example
from seqrl.search.rules.base import Rule, ban

DEEPEST = 100  # brackets
_BRACKET = re.compile(r"\[([^\s\[\]]*)|\]")


@dataclass(frozen=True, order=True)
class Node:
    label: str
    children: tuple[int, ...]  # by their numbers in a `Tree`
    is_ordered: bool


Stack = tuple[tuple[bool, tuple[int, ...]], ...]  # for each open bracket: if order counts, and the children still due


class State(NamedTuple):
    stacks: frozenset[Stack]  # every reading of the text so far, because siblings can share a label
    label: str | None = None  # what has been written of one, while it may go on


class Tree:
    """A text's brackets. Siblings may come in any order, but with `order_constr` not those in a JOIN node."""

    def __init__(self, text: str, order_constr: bool, where: str) -> None:
        numbers: dict[Node, int] = {}  # equal subtrees are one node, so they add no readings
        path: list[tuple[str, list[int]]] = [("", [])]
        for bracket in _BRACKET.finditer(text):
            if bracket[1] is not None:
                path.append((bracket[1], []))
                require(len(path) <= DEEPEST + 1, f"{where} nests its brackets more than {DEEPEST} deep")
                continue
            require(len(path) > 1, f"{where} has unbalanced brackets: the ] at character {bracket.end()} closes none")
            label, children = path.pop()
            is_ordered = order_constr and "join" in re.split("[^a-z]", label.lower())
            node = Node(label, tuple(children if is_ordered else sorted(children)), is_ordered)
            path[-1][1].append(numbers.setdefault(node, len(numbers)))
        require(len(path) == 1, f"{where} has unbalanced brackets: [{path[-1][0]} is not closed")
        self.nodes = list(numbers)
        self.start = State(frozenset({((False, tuple(sorted(path[0][1]))),)}))

    def after(self, state: State | None, text: str) -> State | None:
        """None if no text with this tree goes on like that."""
        for character in text:
            if state is None:
                break
            state = self._after_character(state, character)
        return state

    def labels(self, state: State) -> set[str]:
        """Those that may be opened next."""
        return {self.nodes[child].label for stack in state.stacks for child in _due(stack)}

    def is_complete(self, state: State) -> bool:
        return state.label is None and any(len(stack) == 1 and not stack[0][1] for stack in state.stacks)

    def _after_character(self, state: State, character: str) -> State | None:
        stacks, label = state
        if label is not None:
            if character not in "[]" and not character.isspace():
                label += character
                return State(stacks, label) if any(due.startswith(label) for due in self.labels(state)) else None
            stacks = frozenset(
                self._opened(stack, child)
                for stack in stacks
                for child in _due(stack)
                if self.nodes[child].label == label
            )
        if character == "]":
            stacks = frozenset(stack[:-1] for stack in stacks if len(stack) > 1 and not stack[-1][1])
        elif character == "[":
            stacks = frozenset(filter(_due, stacks))
        return State(stacks, "" if character == "[" else None) if stacks else None

    def _opened(self, stack: Stack, child: int) -> Stack:
        is_ordered, due = stack[-1]
        place, node = due.index(child), self.nodes[child]
        return *stack[:-1], (is_ordered, due[:place] + due[place + 1 :]), (node.is_ordered, node.children)


def _due(stack: Stack) -> tuple[int, ...]:
    is_ordered, due = stack[-1]
    return due[:1] if is_ordered else due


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
        outputs, masks = context.outputs, []
        rows = zip(context.source.tolist(), outputs.tokens.tolist(), outputs.lengths.tolist(), strict=True)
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
