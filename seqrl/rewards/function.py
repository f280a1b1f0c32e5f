"""A user's own function as a reward: a plain one, or one that was written for TRL."""

import asyncio
import inspect
import os
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from threading import Thread
from typing import Any

from seqrl.errors import InputError
from seqrl.hf.loading import load_tokenizer
from seqrl.records import Example
from seqrl.rewards.named import describe_output, resolve_function
from seqrl.rewards.reward import Reward


class Function(Reward):
    """Calls `function(example, hypothesis)` for each output.

    Args:
        function: The function, or its import path, such as `my_module.my_reward`. It returns a number.
        needs_references: Whether to refuse examples that have no reference.
        weight: What the score is multiplied by in the total.
        name: The name in the logs. By default the function's own.
    """

    def __init__(
        self,
        function: str | Callable[[Example, str], float],
        *,
        needs_references: bool = False,
        weight: float = 1.0,
        name: str | None = None,
    ) -> None:
        self.function, self._measures = resolve_function(function)
        super().__init__(weight, name or self.measures)
        self.needs_references = needs_references

    def score(self, examples: Sequence[Example], hypotheses: Sequence[str]) -> list[float]:
        scores = []
        for example, hypothesis in zip(examples, hypotheses, strict=True):
            try:
                scores.append(self.function(example, hypothesis))
            except Exception as error:
                error.add_note(f"raised by the reward {self.name!r} for {describe_output(example, hypothesis)}")
                raise
        return scores


class TRLFunction(Reward):
    """Calls `function(prompts=..., completions=..., **columns)` with a list in each, as TRL's GRPO trainer does.

    The function may be asynchronous. It returns a number for each completion, or None where it cannot judge.
    Such a completion neither gains nor loses by this reward.

    Args:
        function: The function, or its import path, such as `my_module.my_reward`.
        reference_column: The argument that gets each first reference, such as solution.
        conversational: Pass each prompt and completion as a list of one message, with a role and its content.
        tokenizer: The hub name or folder of the tokenizer that makes `completion_ids`, if the function reads them.
        weight: What the score is multiplied by in the total.
        name: The name in the logs. By default the function's own.
    """

    _may_abstain = True

    def __init__(
        self,
        function: str | Callable[..., Any],
        reference_column: str = "target",
        *,
        conversational: bool = False,
        tokenizer: str | None = None,
        weight: float = 1.0,
        name: str | None = None,
    ) -> None:
        self.function, self._measures = resolve_function(function)
        super().__init__(weight, name or self.measures)
        self.reference_column, self.conversational = reference_column, conversational
        self.tokenizer = None if tokenizer is None else load_tokenizer(tokenizer)
        self._columns: dict[str, None] = {}  # of all examples so far, since a batch may lack an optional one

    def check(self, examples: Sequence[Example]) -> None:
        self._note_columns(examples)
        taken = self._keywords([], [])
        if self.tokenizer is not None and "completion_ids" not in taken:
            warnings.warn(f"tokenizer has no effect, because {self.name!r} takes no completion_ids", stacklevel=1)
        if self.reference_column != "target" and self.reference_column not in taken:
            warnings.warn(
                f"reference_column has no effect, because {self.name!r} takes no {self.reference_column!r}, "
                "or the corpus has no references",
                stacklevel=1,
            )

    def score(self, examples: Sequence[Example], hypotheses: Sequence[str]) -> Any:
        self._note_columns(examples)
        scores = self.function(**self._keywords(examples, hypotheses))
        if inspect.iscoroutine(scores):
            return asyncio.run_coroutine_threadsafe(scores, _event_loop(os.getpid())).result()
        return scores

    def _note_columns(self, examples: Sequence[Example]) -> None:
        for example in examples:
            self._columns |= dict.fromkeys([*example.extra, *[self.reference_column] * bool(example.references)])

    def _keywords(self, examples: Sequence[Example], hypotheses: Sequence[str]) -> dict[str, Any]:
        """What the function takes of all that there is. One that needs more is refused."""
        rows = [{self.reference_column: next(iter(example.references), None), **example.extra} for example in examples]
        offered: dict[str, Any] = {name: [row.get(name) for row in rows] for name in self._columns}
        offered["prompts"] = [self._message("user", example.source) for example in examples]
        offered["completions"] = [self._message("assistant", text) for text in hypotheses]
        if self.tokenizer is not None:
            offered["completion_ids"] = [self.tokenizer.encode(text, add_special_tokens=False) for text in hypotheses]
        signature = inspect.signature(self.function)
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in signature.parameters.values())
        taken = {name: values for name, values in offered.items() if takes_any or name in signature.parameters}
        try:
            signature.bind(**taken)
        except TypeError as error:
            raise InputError(
                f"the reward {self.name!r} cannot be called: {error}. It can get {', '.join(offered)}; "
                "reference_column renames the references, and tokenizer adds completion_ids"
            ) from error
        return taken

    def _message(self, role: str, text: str) -> str | list[dict[str, str]]:
        return [{"role": role, "content": text}] if self.conversational else text


@cache
def _event_loop(process_id: int) -> asyncio.AbstractEventLoop:
    """One for each process, since a client or a semaphore is bound to its first loop, and a fork copies no thread.

    It runs in a thread, because in a notebook the caller's own loop is running.
    """
    loop = asyncio.new_event_loop()
    Thread(target=loop.run_forever, name="seqrl-rewards", daemon=True).start()
    return loop
