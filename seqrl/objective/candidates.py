"""What a criterion learns from: where its candidates come from, and which rewards a control gives them."""

import warnings
from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from seqrl.criteria import Criterion
from seqrl.errors import require
from seqrl.records import Hypotheses, Rollout, Sequences
from seqrl.search import Searcher, SearchOptions
from seqrl.search.options import idle_options

Control = Literal["constant", "shuffled", "likelihood"]


@dataclass(frozen=True)
class SamplingOptions(SearchOptions):
    """Search options with the defaults for training."""

    beam_size: int = 4
    _: KW_ONLY
    sampling: bool = True
    temperature: float = 0.7
    max_len_a: float = 2.0
    max_len_b: int = 10


def searcher_for(
    criterion: Criterion, search: SamplingOptions, rl_k: int | None, max_decoding_len: int | None, keep_reference: bool
) -> Searcher:
    """The search of an objective with these settings. Candidates that the criterion cannot use are refused."""
    name = type(criterion).__name__
    if criterion.needs_sampling:
        why = f"{name} learns from the model's own samples, so"
        require(search.sampling, f"{why} search.sampling must stay on. For other candidates, use a criterion like Risk")
        require(not keep_reference, f"{why} it cannot take seq_keep_reference. A lambda_ratio below 1 uses references")
    for option in ("retain_dropout", "nbest", "print_alignment", "score_reference"):
        require(not search.is_set(option), f"search.{option} does not apply to the candidates of training")
    if rl_k is not None:
        require(rl_k >= 1, f"rl_k must be at least 1, not {rl_k}")
        require(
            rl_k == search.beam_size or not search.is_set("beam_size"),
            f"rl_k ({rl_k}) and search.beam_size ({search.beam_size}) both give the number of candidates: set one",
        )
        search = replace(search, beam_size=rl_k)
    if max_decoding_len is not None:
        require(max_decoding_len >= 1, f"max_decoding_len must be at least 1, not {max_decoding_len}")
        search = replace(search, max_len_a=0.0, max_len_b=max_decoding_len)
    for option, reason in idle_options(search, are_scores_used=False).items():
        if option not in ("temperature", "eos_factor"):  # which the loss applies too
            warnings.warn(f"search.{option} has no effect, because {reason}", stacklevel=1)
    searcher = search.build(with_greedy=criterion.needs_greedy)
    count = searcher.strategy.groups * searcher.strategy.width - criterion.needs_greedy
    least = criterion.min_samples - keep_reference
    require(count >= least, f"rl_k must be at least {least} for {name}, not {count}")
    return searcher


def after_reference(references: Sequences, outputs: Hypotheses, pad: int) -> Hypotheses:
    """[B, 1 + K, T]: each source's reference [B, T], unscored, and then its outputs."""
    width = max(references.tokens.size(-1), outputs.tokens.size(-1))

    def widened(rows: Tensor, value: int) -> Tensor:
        return F.pad(rows, (0, width - rows.size(-1)), value=value)

    return Hypotheses(
        tokens=torch.cat([widened(references.tokens[:, None], pad), widened(outputs.tokens, pad)], dim=1),
        lengths=torch.cat([references.lengths[:, None], outputs.lengths], dim=1),
        log_probs=F.pad(widened(outputs.log_probs, 0), (0, 0, 1, 0)),
        scores=F.pad(outputs.scores, (1, 0)),
        finished=F.pad(outputs.finished, (1, 0), value=True),
        origins=F.pad(outputs.origins, (1, 0)),
    )


def controlled(rollout: Rollout, control: Control | None) -> Rollout:
    """The rollout with the rewards that its criterion gets to see. A control has nothing to learn from them."""
    if control is None:
        return rollout
    rewards, valid, samples = rollout.rewards, rollout.valid, rollout.rewards.size(1)
    if rollout.greedy_rewards is not None:  # a baseline that stayed in place would still tell good samples from bad
        rewards = torch.cat([rewards, rollout.greedy_rewards[:, None]], dim=1)
        valid = torch.cat([valid, torch.ones_like(valid[:, :1])], dim=1)
    rewards = _shuffled(rewards, valid) if control == "shuffled" else torch.ones_like(rewards)
    greedy_rewards = None if rollout.greedy_rewards is None else rewards[:, -1]
    return replace(rollout, rewards=rewards[:, :samples], greedy_rewards=greedy_rewards)


def _shuffled(rewards: Tensor, valid: Tensor) -> Tensor:
    """Each source's valid rewards [B, K] in a random order."""
    order = torch.rand_like(rewards).masked_fill(~valid, 2).argsort(-1)  # the valid ones come first
    return rewards.masked_scatter(valid, rewards.gather(-1, order)[valid.gather(-1, order)])
