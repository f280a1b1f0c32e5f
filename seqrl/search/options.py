"""The flat record of search options that Python, YAML and flags share, and the searcher that it builds."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Literal, Self

from seqrl.core.encoded import Encoded
from seqrl.errors import require
from seqrl.records import Example, Hypotheses
from seqrl.search.loop import Loop
from seqrl.search.policy import policy_of
from seqrl.search.rules.allowed import AllowedOutputs, AllowedTokens, AllowedTokensFn, Prefix
from seqrl.search.rules.base import Rule
from seqrl.search.rules.lengths import EosFactor, ExactLength, MinLength
from seqrl.search.rules.penalties import BadWords, Coverage, NoRepeatNgram, RepetitionPenalty, TokenBias
from seqrl.search.rules.trees import TreeConstraints
from seqrl.search.strategies.base import Greedy, Strategy
from seqrl.search.strategies.beam import DiverseBeam, DiverseSiblings
from seqrl.search.strategies.lexical import LexicalBeam
from seqrl.search.strategies.sampling import Sampling

NEEDS = {
    "sampling_topk": "sampling",
    "sampling_topp": "sampling",
    "diverse_beam_strength": "diverse_beam_groups",
    "ngram_repetition_penalty": "no_repeat_ngram_size",
    "repetition_penalty_slope": "repetition_penalty",
    "repetition_penalty_window_length": "repetition_penalty",
    "order_constr": "tree_constraints",
}
_LENGTHS = ("max_len_a", "max_len_b", "min_len_a", "min_len", "exclude_prefix_max_len", "eos_factor")
EXCLUDES = {
    "strategy": ("beam_size", "sampling", "diverse_beam_groups", "diversity_rate", "constraints"),
    "sampling": ("diverse_beam_groups", "diversity_rate", "constraints", "stop_early", "coverage_weight"),
    "diverse_beam_groups": ("diversity_rate", "constraints"),
    "diversity_rate": ("constraints",),
    "normalize_scores": ("len_penalty",),
    "desired_length": ("match_source_len", *_LENGTHS),
    "match_source_len": _LENGTHS,
    "score_reference": ("nbest", "sampling"),
}
NEED_A_BEAM = ("stop_early", "diversity_rate", "constraints", "coverage_weight")
FOR_REFERENCES = ("score_reference", "print_alignment", "retain_dropout", "seed", "eos", "symbols_to_strip_from_output")
# These weigh scores against each other, so that the temperature can change which token is best.
WEIGH_SCORES = (
    *("repetition_penalty", "ngram_repetition_penalty", "rules"),
    *("unk_penalty", "unk_reward", "word_reward", "lexicon_reward"),
)


@dataclass(frozen=True)
class Searcher(Loop):
    """Decodes with a strategy under rules. It holds no model. `SearchOptions` builds one, and explains the fields."""

    _: KW_ONLY
    # What `translate` does around the search.
    nbest: int = 1
    retain_dropout: bool = False
    score_reference: bool = False
    print_alignment: Literal["hard", "soft"] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        count = self.strategy.groups * self.strategy.width
        require(1 <= self.nbest <= count, f"nbest must be from 1 to beam_size, not {self.nbest}")
        require(self.print_alignment in (None, "hard", "soft"), "print_alignment must be hard or soft")
        require(self.use_cache or not any(r.needs_coverage for r in self.rules), "coverage_weight needs use_cache")

    def __call__(self, encoded: Encoded, seed: int | None = None) -> Hypotheses:
        """K hypotheses for each source. Draws follow `seed`, else the searcher's own, else torch's generator."""
        return policy_of(encoded).search(self, seed)

    def for_nbest(self) -> Self:
        """For a caller that takes only the `nbest` first results. If that is one, a search may neglect the others."""
        return replace(self, _only_best=self.nbest == 1)

    def check(self, examples: Sequence[Example]) -> None:
        """Refuse examples that a rule cannot take, before long work starts."""
        for rule in self.rules:
            rule.check(examples)


@dataclass(frozen=True)
class SearchOptions:
    """How to decode, in fairseq's terms. The default is greedy.

    A source's tokens include its prefix and special tokens. All lengths stay within the model's positions. An option
    that another would override, or that needs another to have any effect, is refused.

    Args:
        beam_size: Width of the beam; with `sampling`, the number of samples.
        nbest: How many translations of each source to return.
        len_penalty: Hypotheses are ranked by their total score over length to this power. From −10 to 10.
        normalize_scores: False ranks by the total score.
        stop_early: Stop at `beam_size` results. False goes on while a running row could still beat one.
        diverse_beam_groups: Split the beam into this many groups, which avoid each other's tokens.
        diverse_beam_strength: What a group pays for each time that an earlier one offered a token.
        diversity_rate: A row's r-th best next token loses r times this.
        sampling: Draw tokens at random.
        sampling_topk: Draw from the k best tokens only.
        sampling_topp: Draw from the fewest best tokens whose probability reaches p. It comes after `sampling_topk`.
        temperature: Divides the logits, under every strategy. Below 1 sharpens the distribution.
        seed: Makes samples repeatable, whatever the batch size, and `retain_dropout` for the same batches.
        max_len_a: An output has at most `max_len_a * source tokens + max_len_b` tokens, EOS included.
        max_len_b: See `max_len_a`.
        min_len_a: An output has at least `min_len_a * source tokens + min_len` tokens before the EOS.
        min_len: See `min_len_a`.
        match_source_len: An output has exactly as many tokens as its source. The last is an EOS that scores 0.
        desired_length: An output has exactly this many tokens, and then an EOS that scores 0.
        prefix_tokens: Token ids that every output begins with, at their real scores. An example can have its own.
        exclude_prefix_max_len: At most this many tokens follow the prefix, EOS included.
        constraints: Whether an example's phrases must come in the order given.
        tree_constraints: The output's brackets reproduce the source's tree, as in [inform [city Bern ] ].
        order_constr: The children of a JOIN node also keep their order.
        allowed_outputs: The output is one of these strings.
        prefix_allowed_tokens_fn: A function (batch_id, input_ids) that gives the token ids that may come next.
        prefix_allowed_tokens_factory: A function from a batch's examples to a `prefix_allowed_tokens_fn` for them.
        no_repeat_ngram_size: No n-gram of this size comes twice. The tokens that start the decoder count too.
        ngram_repetition_penalty: Subtract this for a repeated n-gram, in place of the ban.
        repetition_penalty: Multiplies the log-probability of a token that has come before.
        repetition_penalty_slope: The penalty is raised to the power 1 + slope * (the token's count - 1).
        repetition_penalty_window_length: Only this many of the latest tokens count.
        bad_words_ids: Sequences of token ids that never appear. A lone EOS is ignored.
        unk_penalty: Subtracted from the unknown token's score.
        word_reward: Added to the score of every token but the EOS.
        unk_reward: Added to the unknown token's score.
        lexicon_reward: Added to the scores of the tokens in `lexicon`.
        lexicon: Token ids.
        eos_factor: Ban an EOS whose log-probability is below this times the best one, except at the length limit.
        coverage_weight: The weight of a reward for attending to each source token about once. Each step earns
            the count of c > 0.5, less the sum of c − 0.3 over c > 1, where c is a source token's attention so far.
        retain_dropout: Decode with dropout on.
        use_cache: False computes the whole output again at every step.
        eos: The token id that ends an output, in place of the model's. The start token stays.
        score_reference: Do not search, but score each example's first reference under the plain model. The score is
            the mean log-probability, without temperature or rules. A mixture of models is renormalised.
        print_alignment: Give each output token's most attended source token (hard), or all the attention (soft).
            That is the last layer's cross-attention, averaged over its heads.
        symbols_to_strip_from_output: Token ids that are left out of the text.
        rules: Rules of your own, applied after the bans and penalties above.
        strategy: A strategy of your own.
    """

    beam_size: int = 1
    _: KW_ONLY
    nbest: int = 1
    len_penalty: float = 1.0
    normalize_scores: bool = True
    stop_early: bool = True
    diverse_beam_groups: int | None = None
    diverse_beam_strength: float = 0.5
    diversity_rate: float | None = None
    sampling: bool = False
    sampling_topk: int | None = None
    sampling_topp: float | None = None
    temperature: float = 1.0
    seed: int | None = None
    max_len_a: float = 0.0
    max_len_b: int = 200
    min_len_a: float = 0.0
    min_len: int = 1
    match_source_len: bool = False
    desired_length: int | None = None
    prefix_tokens: list[int] | None = None
    exclude_prefix_max_len: int | None = None
    constraints: Literal["unordered", "ordered"] = "unordered"
    tree_constraints: bool = False
    order_constr: bool = False
    allowed_outputs: list[str] | None = None
    prefix_allowed_tokens_fn: AllowedTokensFn | None = None
    prefix_allowed_tokens_factory: Callable[[list[Example]], AllowedTokensFn] | None = None
    no_repeat_ngram_size: int = 0
    ngram_repetition_penalty: float | None = None
    repetition_penalty: float = 1.0
    repetition_penalty_slope: float = 0.0
    repetition_penalty_window_length: int | None = None
    bad_words_ids: list[list[int]] | None = None
    unk_penalty: float = 0.0
    word_reward: float = 0.0
    unk_reward: float = 0.0
    lexicon_reward: float = 0.0
    lexicon: list[int] | None = None
    eos_factor: float | None = None
    coverage_weight: float = 0.0
    retain_dropout: bool = False
    use_cache: bool = True
    eos: int | None = None
    score_reference: bool = False
    print_alignment: Literal["hard", "soft"] | None = None
    symbols_to_strip_from_output: list[int] | None = None
    rules: list[Rule] | None = None
    strategy: Strategy | None = None

    def __post_init__(self) -> None:
        require(self.beam_size >= 1, f"beam_size must be at least 1, not {self.beam_size}")
        require(self.constraints in ("unordered", "ordered"), "constraints must be unordered or ordered")
        for option, needed in NEEDS.items():
            require(self.is_set(needed) or not self.is_set(option), f"{option} needs {needed}")
        for option, others in EXCLUDES.items():
            for other in others:
                require(not (self.is_set(option) and self.is_set(other)), f"{option} cannot be combined with {other}")
        for option in NEED_A_BEAM:
            has_beam = self.beam_size > 1 or self.strategy is not None
            require(has_beam or not self.is_set(option), f"{option} needs a beam_size above 1")
        is_random = self.build().strategy.is_random or self.retain_dropout  # each part refuses its own bad values
        require(is_random or self.seed is None, "seed needs sampling or retain_dropout")
        require(
            self.max_len_a > 0 or self.min_len <= self.max_len_b,
            f"min_len ({self.min_len}) is above the length limit, max_len_b ({self.max_len_b})",
        )

    def is_set(self, option: str) -> bool:
        """Whether an option differs from its default. A switch that is on by a subclass's default is set too."""
        value = getattr(self, option)
        return bool(value != getattr(SearchOptions if isinstance(value, bool) else type(self), option))

    def build(self, with_greedy: bool = False) -> Searcher:
        """The searcher. `with_greedy` adds the greedy output to each source's samples, as its last hypothesis."""
        return Searcher(
            strategy=self._strategy(with_greedy),
            rules=self._rules(),
            temperature=self.temperature,
            len_penalty=self.len_penalty if self.normalize_scores else 0.0,
            stop_early=self.stop_early,
            max_len_a=self.max_len_a,
            max_len_b=self.max_len_b,
            seed=self.seed,
            eos=self.eos,
            use_cache=self.use_cache,
            nbest=self.nbest,
            retain_dropout=self.retain_dropout,
            score_reference=self.score_reference,
            print_alignment=self.print_alignment,
            symbols_to_strip_from_output=self.symbols_to_strip_from_output or (),
        )

    def _strategy(self, with_greedy: bool) -> Strategy:
        if self.sampling:
            return Sampling(self.beam_size, self.sampling_topk, self.sampling_topp, with_greedy)
        require(not with_greedy, "with_greedy needs sampling")
        if self.strategy is not None:
            return self.strategy
        if self.diverse_beam_groups is not None:
            return DiverseBeam(self.beam_size, self.diverse_beam_groups, self.diverse_beam_strength)
        if self.diversity_rate is not None:
            return DiverseSiblings(self.beam_size, self.diversity_rate)
        return LexicalBeam(self.beam_size, ordered=self.constraints == "ordered") if self.beam_size > 1 else Greedy()

    def _rules(self) -> list[Rule]:
        """In order: what scales scores, what adds to them, bans, and what looks at the tokens that are left."""
        rules: list[Rule] = []
        if self.is_set("repetition_penalty"):
            slope, window = self.repetition_penalty_slope, self.repetition_penalty_window_length
            rules.append(RepetitionPenalty(self.repetition_penalty, slope, window))
        biases = self.word_reward, self.unk_reward - self.unk_penalty, self.lexicon_reward
        if any(biases) or self.lexicon:
            rules.append(TokenBias(*biases, self.lexicon or ()))
        if self.no_repeat_ngram_size:
            rules.append(NoRepeatNgram(self.no_repeat_ngram_size, self.ngram_repetition_penalty))
        if self.bad_words_ids:
            rules.append(BadWords(self.bad_words_ids))
        if self.match_source_len or self.desired_length is not None:
            rules.append(ExactLength(self.desired_length))
        elif self.min_len or self.min_len_a:
            rules.append(MinLength(self.min_len, self.min_len_a))
        rules.append(Prefix(self.prefix_tokens or (), self.exclude_prefix_max_len))
        if self.tree_constraints:
            rules.append(TreeConstraints(self.order_constr))
        if self.allowed_outputs is not None:
            rules.append(AllowedOutputs(self.allowed_outputs))
        if self.prefix_allowed_tokens_fn or self.prefix_allowed_tokens_factory:
            rules.append(AllowedTokens(self.prefix_allowed_tokens_fn, self.prefix_allowed_tokens_factory))
        rules += self.rules or []
        if self.eos_factor is not None:
            rules.append(EosFactor(self.eos_factor))
        if self.coverage_weight:
            rules.append(Coverage(self.coverage_weight))
        return rules


def idle_options(search: SearchOptions, are_scores_used: bool) -> dict[str, str]:
    """The options that are set but cannot change a result, each with the reason."""
    reasons = _idle_in_any_case(search)
    if not are_scores_used:
        reasons = _only_for_scores(search) | reasons
    return {option: reason for option, reason in reasons.items() if search.is_set(option)}


def _idle_in_any_case(search: SearchOptions) -> dict[str, str]:
    if search.score_reference:
        names = (field.name for field in fields(SearchOptions) if field.name not in FOR_REFERENCES)
        return dict.fromkeys(names, "score_reference does not search")
    reasons = {}
    if _is_greedy(search):
        reasons["eos_factor"] = "a greedy search only takes an EOS that is the best token"
    if search.diverse_beam_groups == 1:
        reasons |= dict.fromkeys(("diverse_beam_groups", "diverse_beam_strength"), "one group has no other to avoid")
    if search.repetition_penalty_window_length == 1:
        reasons["repetition_penalty_slope"] = "a window of one token holds no token twice"
    return reasons


def _only_for_scores(search: SearchOptions) -> dict[str, str]:
    ranking = "len_penalty", "normalize_scores"
    reasons: dict[str, str] = {}
    if search.match_source_len or search.desired_length is not None:
        reasons |= dict.fromkeys((*ranking, "word_reward"), "all outputs have the same length")
    if search.sampling:
        reasons |= dict.fromkeys(ranking, "samples stay in the order in which they were drawn")
    if _is_greedy(search):
        reasons |= dict.fromkeys(ranking, "a beam_size of 1 leaves nothing to rank")
        if not any(map(search.is_set, WEIGH_SCORES)):
            reasons["temperature"] = "a greedy search takes the best token: set sampling to true"
    return reasons


def _is_greedy(search: SearchOptions) -> bool:
    return search.beam_size == 1 and not search.sampling and search.strategy is None
