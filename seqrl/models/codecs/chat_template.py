"""A tokenizer's chat template, made to give the same prompt every day, and what it puts around the turns."""

import re
from copy import copy
from datetime import date

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase

from seqrl.errors import InputError

DATE = date(2024, 7, 26)  # any would do. Llama 3.1's template has this one
THOUGHT_MARKS = {
    "<think>": "</think>",
    "<seed:think>": "</seed:think>",
    "<thought>": "</thought>",
    "[THINK]": "[/THINK]",
}
_SWITCHED_OFF = "{% set enable_thinking = enable_thinking | default(false) +%}"
_PROBE = "zyx"


class ChatTemplate:
    """`tokenizer` is a copy with the edited template, so that a saved model gets the same prompts in any runtime."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, system_prompt: str | None, thinking: bool | None) -> None:
        self.tokenizer, self._system_prompt = copy(tokenizer), system_prompt
        template = re.sub(
            r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""",
            lambda call: repr(DATE.strftime(call[2])),
            tokenizer.get_chat_template(),
        )
        template = template.removeprefix(_SWITCHED_OFF)  # a saved model has what is added below
        for end in THOUGHT_MARKS.values():
            template = template.removesuffix(_on_prompts(_closing(end)))
        if thinking is False and "enable_thinking" in template:
            template = _SWITCHED_OFF + template
        self.tokenizer.chat_template, tokens = template, tokenizer.get_added_vocab()
        marks = [(start, end) for start, end in THOUGHT_MARKS.items() if start in template or end in tokens]
        self.end_of_thought = marks[0][1] if marks else None
        closing = "".join(_closing(end) for start, end in marks if self.render("a").rstrip().endswith(start))
        if closing and thinking is False:  # this template has no switch
            self.tokenizer.chat_template, closing = template.removesuffix("\n") + _on_prompts(closing), ""
        prompt = self.render(_PROBE)
        self.after_question = prompt.rpartition(_PROBE)[2]
        before, _, self.after_answer = self.render(_PROBE, _PROBE).rpartition(_PROBE)
        # What stands between a prompt and an answer: nothing, a space, or an empty thought.
        self.before_answer = closing or before[len(prompt) :] * before.startswith(prompt)

    def has_answer(self, tokens: list[int]) -> bool:
        """Whether an output's reasoning has ended."""
        return str(self.end_of_thought) in self.tokenizer.decode(tokens)

    def render(self, *turns: str) -> str:
        """The prompt for the user's turn or, with the assistant's too, the whole chat."""
        messages = [{"role": "system", "content": text} for text in [self._system_prompt] if text]
        messages += [{"role": role, "content": text} for role, text in zip(("user", "assistant"), turns, strict=False)]
        try:
            return str(
                self.tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=not turns[1:])
            )
        except TemplateError as error:
            advice = ". Put the system_prompt's text into the prompt" * bool(self._system_prompt)
            raise InputError(f"the chat template of {self.tokenizer.name_or_path!r} says: {error}{advice}") from error


def _closing(end_of_thought: str) -> str:
    return f"\n{end_of_thought}\n\n"


def _on_prompts(text: str) -> str:
    return f"{{% if add_generation_prompt %}}{{{{ {text!r} }}}}{{% endif %}}"
