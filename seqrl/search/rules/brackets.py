"""Bracketed trees such as `[inform [city Bern ] ]`, and an automaton that accepts the texts with a given tree."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from seqrl.errors import require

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
