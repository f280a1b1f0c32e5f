"""Characters that an evaluator's tokenizer lacks, gathered over a corpus so that they are warned of once."""

import logging
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain

from transformers import PreTrainedTokenizerBase

from seqrl.data.lost_text import Lines, UnknownCharacters
from seqrl.protect.characters import unknown_characters
from seqrl.records import Example
from seqrl.rewards.neural.pair_reward import Evaluator
from seqrl.rewards.reward import Reward

log = logging.getLogger(__name__)


class Unread:
    """What one tokenizer lacks. `reader` names its model in the warning."""

    def __init__(self, reader: str, tokenizer: PreTrainedTokenizerBase) -> None:
        self._reader, self._lines = reader, Lines()
        self._characters = UnknownCharacters(partial(unknown_characters, tokenizer))

    def watch(self, examples: Sequence[Example], texts: Sequence[str]) -> None:
        """`texts` has all that the model reads of each example."""
        for example, found in zip(examples, self._characters.find(texts), strict=True):
            if found:
                self._lines.add(example, found)

    def warn(self, corpus: str) -> None:
        """Of what has been watched since the last call."""
        if lines := self._lines:
            log.warning(
                "%s has characters that the tokenizer of %s lacks, so it cannot tell them apart, in %s: %s  "
                "Replace them in the text, or take a model that knows them.",
                *(corpus, self._reader, lines, lines.name_causes()),
            )
        self._lines = Lines()


class UnreadByRewards:
    """The same for each evaluator among some rewards and their parts."""

    def __init__(self, rewards: Iterable[Reward]) -> None:
        parts = [part for reward in rewards for part in reward.parts() if isinstance(part, Evaluator)]
        self._unread = [(part, Unread(repr(part.name), part.frozen.segments.tokenizer)) for part in parts]

    def watch(self, examples: Sequence[Example], outputs: Sequence[str] | None = None) -> None:
        """Without `outputs`, the references stand in for them."""
        for part, unread in self._unread:
            pairs = zip(examples, outputs or (" ".join(example.references) for example in examples), strict=True)
            unread.watch(examples, [" ".join(chain(*part._inputs(*pair))) for pair in pairs])

    def warn(self, corpus: str) -> None:
        for _, unread in self._unread:
            unread.warn(corpus)


def warn_of_unread(
    rewards: Iterable[Reward], corpus: str, examples: Sequence[Example], outputs: Sequence[str] | None = None
) -> None:
    """For a corpus that is at hand as a whole."""
    unread = UnreadByRewards(rewards)
    unread.watch(examples, outputs)
    unread.warn(corpus)
