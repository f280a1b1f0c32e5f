"""The layout of decoder-only models, whose source is a prompt."""

import logging
import math
import re
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from datetime import date
from typing import ClassVar

import torch
from jinja2 import TemplateError
from torch import Tensor
from transformers import AutoModelForCausalLM, PreTrainedModel, PreTrainedTokenizerBase

from seqrl.core.vocabulary import Vocabulary
from seqrl.data.glossary import Glossary
from seqrl.data.terms import Term
from seqrl.errors import InputError, require
from seqrl.hf.loading import SAVED_SETTINGS
from seqrl.models.codecs.base import Codec, Tokenized
from seqrl.models.generic import CausalEncoded, UncachedCausalEncoded
from seqrl.models.settings import PROMPT_FIELDS, Settings
from seqrl.models.tuned.llama_encoded import TunedCausalEncoded
from seqrl.protect.taking_out import Protected
from seqrl.records import Batch, Example, Sequences
from seqrl.rewards import Length

log = logging.getLogger(__name__)

RULES = "seqrl prompt"  # the key in an example's `extra` that holds its fields for the template

SOURCE, TERMS, MAX_LENGTH = "{source}", PROMPT_FIELDS["prompt_glossary"], PROMPT_FIELDS["prompt_length"]

DATE = date(2024, 7, 26)  # any would do. Llama 3.1's template has this one
THOUGHT_MARKS = {
    "<think>": "</think>",
    "<seed:think>": "</seed:think>",
    "<thought>": "</thought>",
    "[THINK]": "[/THINK]",
}
_SWITCHED_OFF = "{% set enable_thinking = enable_thinking | default(false) +%}"
_PROBE = "zyx"


@dataclass(frozen=True, kw_only=True)
class _ThinkersVocabulary(Vocabulary):
    """An output that was cut while the model was still reasoning has no text."""

    has_answer: Callable[[list[int]], bool]

    def detokenize(self, outputs: Sequences) -> list[list[str]]:
        rows = (outputs.tokens % self.size).flatten(0, 1).tolist()
        written = (row[:length] for row, length in zip(rows, outputs.lengths.flatten().tolist(), strict=True))
        answers = [self.eos in row or self.has_answer(row) for row in written]
        lengths = outputs.lengths * outputs.lengths.new_tensor(answers).view_as(outputs.lengths)
        return super().detokenize(Sequences(outputs.tokens, lengths))


class PromptCodec(Codec):
    """The source is the whole prompt: a line for each sentence of the context, the prefix, and the filled template.

    A chat model gets that as the user's turn. `Batch.prompt` repeats the source's last token.
    """

    kind, auto_class = "a decoder-only model", AutoModelForCausalLM
    implementations = (TunedCausalEncoded, CausalEncoded, UncachedCausalEncoded)
    options: ClassVar[set[str]] = {
        *("source_prefix", "language_prefixes", "prompt", "prompt_glossary", "prompt_length"),
        *("chat", "system_prompt", "thinking"),
    }

    def __init__(
        self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, settings: Settings, max_length: int | None
    ) -> None:
        saved = getattr(model.config, SAVED_SETTINGS, None)
        has_chat = tokenizer.chat_template is not None
        require(has_chat or not settings.chat, f"chat: the tokenizer {tokenizer.name_or_path!r} has no chat template")
        self._chat = None
        if has_chat and settings.chat is not False:
            if settings.thinking is None and "enable_thinking" in str(tokenizer.chat_template):
                # A model that release 0.1 saved has learned its prompts with the template's default.
                settings = replace(settings, thinking=saved is not None)
            self._chat = ChatTemplate(tokenizer, settings.system_prompt, settings.thinking)
            tokenizer = self._chat.tokenizer
        elif settings.prompt and settings.prompt != (saved or {}).get("prompt"):
            settings = replace(settings, prompt=settings.prompt.rstrip(" "))  # a space belongs to the next word's token
        for option in ("system_prompt", "thinking"):
            require(bool(self._chat) or not getattr(settings, option), f"{option} needs a model with a chat template")
        self._template = PromptTemplate(settings)
        if self._chat is None:
            self._end_of_prompt = "a" + self._template.text.rpartition(SOURCE)[2]
            before_answer = "" if self._end_of_prompt[-1].isspace() else " "
        else:
            self._end_of_prompt, before_answer = "a" + self._chat.after_question, self._chat.before_answer
        self._space, self._empty_thought = ("", before_answer) if before_answer.strip() else (before_answer, "")
        super().__init__(model, tokenizer, settings, max_length)
        self.prompt = []
        eos, *others = self._ends(model)
        self.vocabulary = replace(self.vocabulary, eos=eos, other_ends=tuple(others), max_length=self.max_length)
        if self._chat and self._chat.end_of_thought and self._empty_thought:
            self.vocabulary = _ThinkersVocabulary(**vars(self.vocabulary), has_answer=self._chat.has_answer)

    def as_seen(self, example: Example) -> tuple[Example, Protected | None]:
        """A limit and the terms follow the sentence as it is written, and not its stand-ins."""
        seen, protected = super().as_seen(example)
        rules = self._template.rules_of(example)
        return replace(seen, extra={**seen.extra, RULES: rules}) if rules else seen, protected

    def _rows(self, examples: Sequence[Example]) -> list[Tokenized]:
        self._template.check([example for example in examples if example.origin])  # and not made up
        rows = super()._rows(examples)
        if self._chat and self._empty_thought:  # or a reference would be learned as the reasoning
            [thought], end = self._target_tokens([self._empty_thought]), self._chat.end_of_thought
            for example, row in zip(examples, rows, strict=True):
                if example.references and not (end and end in example.references[0]):
                    row.target = thought + row.target
        return rows

    def probe(self, tokens: Sequence[int]) -> Batch:
        """They begin alike, as prompts with an instruction do."""
        prompts = [*tokens, tokens[0]], [tokens[0], tokens[2], tokens[1]]
        return self._batch([Example("")] * 2, [Tokenized(ids, ids[-1:]) for ids in prompts])

    def forward_arguments(self, batch: Batch, place: int, output: Tensor) -> dict[str, Tensor]:
        return {"input_ids": torch.cat([batch.source.tokens[place, : batch.source.lengths[place]], output])[None]}

    def _inputs(self, examples: Sequence[Example]) -> list[Tokenized]:
        filled = [self._prefix_of(e) + self._template.filled(e.source, e.extra.get(RULES, {})) for e in examples]
        texts = ["\n".join([*(example.context or ()), text]) for example, text in zip(examples, filled, strict=True)]
        texts = list(map(self._chat.render, texts)) if self._chat else texts
        sources = self.tokenizer(texts, add_special_tokens=not self._chat, verbose=False)["input_ids"]
        return [Tokenized(source or [self.vocabulary.eos], source[-1:] or [self.vocabulary.eos]) for source in sources]

    def _batch(self, examples: Sequence[Example], rows: Sequence[Tokenized]) -> Batch:
        batch = super()._batch(examples, rows)
        return replace(batch, room=self.max_length - batch.source.lengths)

    def _length(self, row: Tokenized) -> int:
        return len(row.source) + len(row.target)

    def _leaves_room(self, row: Tokenized) -> bool:
        return len(row.source) <= self.max_length // 2

    def _target_tokens(self, texts: list[str]) -> list[list[int]]:
        """Those that the texts have behind a prompt. Alone, SentencePiece would put a space before each."""
        rows: dict[str, list[int]] = {"": []}
        for lead in (self._end_of_prompt, "a\n", ""):  # the next serves a text that merges with the one before
            if open_texts := [text for text in texts if text not in rows]:
                start, *wholes = super()._target_tokens([lead, *(lead + self._space + text for text in open_texts)])
                pairs = zip(open_texts, wholes, strict=True)
                rows |= {text: whole[len(start) :] for text, whole in pairs if whole[: len(start)] == start}
        return [list(rows[text]) for text in texts]

    def _write(self, rows: list[list[int]]) -> list[str]:
        """Without the reasoning. Its end may be a special token, which decoding would drop."""
        if self._chat is None or (end := self._chat.end_of_thought) is None:
            return super()._write(rows)
        token = self.tokenizer.get_added_vocab().get(end)
        rows = [row[len(row) - row[::-1].index(token) :] if token in row else row for row in rows]
        return [text.rpartition(end)[2] for text in super()._write(rows)]

    def _ends(self, model: PreTrainedModel) -> list[int]:
        """The model's end tokens. In a chat, the first is the one with which its template closes an answer."""
        listed = model.generation_config.eos_token_id
        ends = [token for token in (listed if isinstance(listed, list) else [listed]) if token is not None]
        if self._chat is None:  # a config's default may name an ordinary token of another tokenizer
            closing, ends = [], [token for token in ends if token in self.tokenizer.added_tokens_decoder]
        else:
            closing = self.tokenizer(self._chat.after_answer, add_special_tokens=False)["input_ids"]
        return list(dict.fromkeys([next((token for token in closing if token in ends), self.vocabulary.eos), *ends]))


class PromptTemplate:
    """Fills a prompt with a sentence, its glossary terms and its length limit."""

    def __init__(self, settings: Settings) -> None:
        self.text, entries = settings.prompt or SOURCE, settings.prompt_glossary
        require(SOURCE in self.text, f"prompt must contain {SOURCE}, and {self.text!r} does not")
        for option, field in PROMPT_FIELDS.items():
            require(field in self.text or not getattr(settings, option), f"{option} needs {field} in the prompt")
            if field in self.text and not getattr(settings, option):
                log.warning("The prompt's %s is left out, because there is no %s.", field, option)
        self._glossary = Glossary([Term(tuple(s), tuple(t), case) for s, t, case in entries]) if entries else None
        self._has_checked = False
        try:
            self._length = Length(**settings.prompt_length) if settings.prompt_length else None
        except TypeError as error:
            raise InputError(f"prompt_length takes the options of the guard Length: {error}") from error

    def check(self, examples: Sequence[Example]) -> None:
        """A mistyped column would leave the limit out of every prompt. Yet some files set none for some units."""
        if self._length is not None and examples and not self._has_checked:
            self._has_checked = True
            try:
                self._length.check(examples)
            except InputError as error:
                log.warning("prompt_length, for the first sentences: %s", error)

    def rules_of(self, example: Example) -> dict[str, str]:
        """The fields besides the source. One that the sentence has no use for is empty."""
        rules = {field: "" for field in PROMPT_FIELDS.values() if field in self.text}
        if self._glossary is not None:
            terms = self._glossary.terms_in(example.source)
            rules[TERMS] = "; ".join(f"{term.sources[0]} = {term.targets[0]}" for term in terms)
        if self._length is not None:
            _, most = self._length.limits(example)
            rules[MAX_LENGTH] = "" if most == math.inf else str(most)
        return rules

    def filled(self, source: str, rules: Mapping[str, str]) -> str:
        """Without the lines that have an empty field, apart from the source's."""
        empty, fields = [name for name, value in rules.items() if not value], {**rules, SOURCE: source}
        lines = (line for line in self.text.split("\n") if SOURCE in line or not any(name in line for name in empty))
        return re.sub(r"\{\w+\}", lambda field: fields.get(field[0], field[0]), "\n".join(lines))


class ChatTemplate:
    """A tokenizer's chat template, made to give the same prompt every day, and what it puts around the turns.

    `tokenizer` is a copy with the edited template, so that a saved model gets the same prompts in any runtime.
    """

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
        self.tokenizer.chat_template = template
        tokens = tokenizer.get_added_vocab()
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
