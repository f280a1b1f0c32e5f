"""From text to text, in batches or while a source is still arriving, and how likely a model finds given texts."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import KW_ONLY, dataclass, field, replace
from itertools import islice
from statistics import fmean

import torch
from torch import Tensor

from seqrl.core.translator import Collator, Translator
from seqrl.errors import InputError, require
from seqrl.nn.linear import fixed_weights
from seqrl.protect.sentences import join
from seqrl.records import Batch, Example, Hypotheses, Sequences, grouped, in_blocks
from seqrl.search.options import Searcher
from seqrl.search.policy import Policy, policy_of
from seqrl.search.sentences import Split, Splitter, counting_lines, needs_whole_lines
from seqrl.search.stand_ins import has_gap, needs_alignment, restored
from seqrl.search.strategies.forms import check_constraints
from seqrl.search.strategies.sampling import stream_keys

NO_SEARCHER = "translate takes a searcher, which `SearchOptions(...).build()` makes"

_UNFINISHED_WORD = re.compile(r"\s*\S*\Z")


@dataclass(frozen=True)
class Translation:
    text: str
    finished: bool  # false if the length limit cut it
    score: float = 0.0  # what it was ranked by
    tokens: list[str] = field(default_factory=list)  # with the EOS
    token_scores: list[float] = field(default_factory=list)
    _: KW_ONLY
    gap: bool = False  # some of its text is missing: a character that the tokenizer lacks, or a sentence
    utility: float | None = None  # after reranking: what it was ordered by
    tags: list[str] | None = None  # from a model with tags: one for each token but the EOS
    lag: float | None = None  # with wait-k: the average lagging, in tokens
    transcript: str | None = None  # from two phases or passes: what the first one wrote
    fails: list[str] | None = None  # from `seqrl translate` with requirements: the names of those that it misses
    unmended: str | None = None  # from there too: the first translation, if this one has replaced it to meet them
    # With `print_alignment`: the model's input, and (source, output) positions or a row of weights for each token.
    source_tokens: list[str] | None = None
    alignment: list[tuple[int, int]] | list[list[float]] | None = None


NBest = Sequence[Translation]


def translate(
    translator: Translator,
    searcher: Searcher,
    examples: Sequence[Example | str],
    batch_size: int = 64,
    progress: Callable[[int], object] | None = None,
) -> list[Translation]:
    """Each source's first translation, in order. It is made sentence by sentence, if the translator asks for that."""
    require(isinstance(searcher, Searcher), NO_SEARCHER)
    splits = list(map(Split.whole if needs_whole_lines(searcher) else Splitter(translator), as_examples(examples)))
    sentences = [sentence for split in splits for sentence in split.sentences]
    lists = translate_nbest(
        translator, replace(searcher, nbest=1), sentences, batch_size, counting_lines(progress, splits)
    )
    firsts = (nbest[0] for nbest in lists)
    return [joined(split, list(islice(firsts, len(split.sentences)))) for split in splits]


def joined(split: Split, sentences: Sequence[Translation]) -> Translation:
    """A line's translation, with the mean of its sentences' scores."""
    if len(sentences) == 1:
        return sentences[0]
    utilities = [sentence.utility for sentence in sentences if sentence.utility is not None and sentence.tokens]
    transcripts = [sentence.transcript or "" for sentence in sentences]
    pairs = zip(split.sentences, sentences, strict=True)
    return Translation(
        text=join(split.parts, [sentence.text for sentence in sentences]),
        finished=all(sentence.finished for sentence in sentences),
        score=fmean([sentence.score for sentence in sentences if sentence.tokens] or [0.0]),
        tokens=[token for sentence in sentences for token in sentence.tokens],
        token_scores=[score for sentence in sentences for score in sentence.token_scores],
        gap=any(output.gap or (bool(given.source.strip()) and not output.text.strip()) for given, output in pairs),
        utility=fmean(utilities) if utilities else None,
        transcript=join(split.parts, transcripts) if any(transcripts) else None,
    )


@torch.no_grad()
@fixed_weights()
def translate_nbest(
    translator: Translator,
    searcher: Searcher,
    examples: Sequence[Example | str],
    batch_size: int = 64,
    progress: Callable[[int], object] | None = None,
) -> list[list[Translation]]:
    """Up to `nbest` translations of each source as a whole, in order. A blank source stays blank.

    Batches are made by length. After each, `progress` is told how many sources it had.
    """
    require(isinstance(searcher, Searcher), NO_SEARCHER)
    require(batch_size >= 1, f"batch_size must be at least 1, not {batch_size}")
    corpus = as_examples(examples)
    if not searcher.score_reference:
        corpus = [replace(example, references=[]) for example in corpus]  # one that is too long is then no error
    corpus = list(translator.read(corpus))
    if searcher.strategy.takes_constraints and not searcher.score_reference:
        check_constraints(corpus, translator)
    translations = [[Translation("", finished=True)] for _ in corpus]
    for wave in translator.waves(corpus, None if searcher.score_reference else lambda at: translations[at][0].text):
        ready = list(wave)
        for members in batches_by_length(translator, list(wave.values()), batch_size):
            places = [ready[member] for member in members]
            batch = replace(translator.collate([wave[place] for place in places]), places=places)
            for place, nbest in zip(places, _translate(translator, searcher, batch), strict=True):
                translations[place] = nbest
            if progress is not None:
                progress(len(places))
    return translations


def as_examples(examples: Sequence[Example | str]) -> list[Example]:
    require(not isinstance(examples, str), "translate takes a list of sources, not one string")
    return [Example(item, id=place) if isinstance(item, str) else item for place, item in enumerate(examples)]


def describe_outputs(policy: Policy, searcher: Searcher, outputs: Hypotheses) -> list[list[Translation]]:
    batch, vocabulary, written = policy.batch, policy.vocabulary, policy.written(outputs)
    texts, sources, remarks = searcher.texts(vocabulary, written), batch.source.to("cpu"), policy.remarks(outputs)
    is_aligned = searcher.print_alignment or needs_alignment(policy.encoded, texts)
    attention = policy.attention(outputs).cpu() if is_aligned else None
    texts = restored(policy.encoded, written, texts, attention)
    outputs, written = outputs.map(Tensor.cpu), written.to("cpu")

    def translation(b: int, k: int) -> Translation:
        tokens, end = written.tokens[b, k, : written.lengths[b, k]], int(outputs.lengths[b, k])
        plain = Translation(
            text=texts[b][k],
            finished=bool(outputs.finished[b, k]),
            score=float(outputs.scores[b, k]),
            tokens=vocabulary.spell(tokens.tolist()),
            token_scores=outputs.log_probs[b, k, end - len(tokens) : end].tolist(),
            gap=has_gap(policy.encoded, b, (tokens % vocabulary.size).tolist()),
            **{name: values[b][k] for name, values in remarks.items()},
        )
        if attention is None or not searcher.print_alignment:
            return plain
        source = sources.tokens[b, : sources.lengths[b]]
        weights = attention[b, k, : len(tokens), : len(source)]
        hard = searcher.print_alignment == "hard"
        alignment = _hard_alignment(weights, source, tokens, vocabulary.eos, searcher.eos) if hard else weights.tolist()
        source_tokens = None if batch.audio else vocabulary.spell(source.tolist())
        return replace(plain, source_tokens=source_tokens, alignment=alignment)

    return [[translation(b, k) for k, ok in enumerate(row) if ok] for b, row in enumerate(outputs.valid.tolist())]


@contextmanager
def _seeded_dropout(searcher: Searcher, batch: Batch) -> Iterator[None]:
    """Dropout draws from torch's generator, which is put back afterwards."""
    with ExitStack() as undo:
        if searcher.retain_dropout and searcher.seed is not None:
            undo.enter_context(torch.random.fork_rng())
            torch.manual_seed(int(stream_keys(searcher.seed, batch.examples, 1)[0]))
        yield


def _translate(translator: Translator, searcher: Searcher, batch: Batch) -> list[list[Translation]]:
    with _seeded_dropout(searcher, batch):
        policy = policy_of(translator.encode(batch.to(translator.device), dropout=searcher.retain_dropout))
        searcher = searcher.for_nbest()
        outputs = _references(policy) if searcher.score_reference else searcher(policy.encoded)
        return describe_outputs(policy, searcher, outputs.columns(slice(searcher.nbest)))


def _references(policy: Policy) -> Hypotheses:
    """Each first reference, with the plain model's log-probabilities and their mean."""
    if (target := policy.batch.target) is None:
        missing = next(example for example in policy.batch.examples if not example.references)
        raise InputError(f"score_reference needs references, and {missing.describe()} has none")
    tokens, lengths = target.tokens[:, None], target.lengths[:, None]
    log_probs = policy.score(Sequences(tokens, lengths)).log_probs
    return Hypotheses(tokens, lengths, log_probs, log_probs.sum(-1) / lengths, lengths > 0, 0 * lengths)


def _hard_alignment(
    attention: Tensor, source: Tensor, output: Tensor, eos: int, own_eos: int | None
) -> list[tuple[int, int]]:
    """(source, output) positions from attention [T, S] between tokens [S] and [T]. Neither side's EOS takes part."""
    best = attention.masked_fill(source == eos, -1).argmax(-1).tolist()
    return [(best[place], place) for place, token in enumerate(output.tolist()) if token not in (eos, own_eos)]


@torch.no_grad()
def translate_stream(translator: Translator, searcher: Searcher, pieces: Iterable[str]) -> Iterator[str]:
    """The translation so far of one sentence, after each piece of it and once more at its end. It only ever grows.

    The translator needs `wait_k`. A word counts as read once a space follows it. Greedy search writes what `translate`
    does, and a beam commits to its best continuation after each piece.
    """
    require(not isinstance(pieces, str), "translate_stream takes the pieces of a source, not one string")
    require(translator.layout.get("wait_k") is not None, "translate_stream needs a translator with wait_k")
    written: list[int] = []
    source = text = ""
    for piece, is_whole in _with_end(pieces):
        source += piece
        read = source if is_whole else _UNFINISHED_WORD.sub("", source)
        if read.strip():
            batch = translator.collate([Example(read, prefix=written)]).to(translator.device)
            assert batch.wait_k is not None
            steps = int(batch.wait_k.lengths) - batch.wait_k.k + 1  # those that see nothing beyond what was read
            if is_whole or steps > len(written):
                policy = policy_of(translator.encode(batch))
                best = policy.search(searcher if is_whole else replace(searcher, max_steps=steps)).columns(slice(1))
                # An EOS is chosen anew each time, because a minimum length can grow with the source.
                length = int(best.lengths) - int(best.finished)
                written = policy.written(best).tokens[0, 0, :length].tolist()
                [[text]] = policy.texts(best, searcher)
        yield text if is_whole else text.rstrip("\ufffd")  # a character may take several tokens


def _with_end(pieces: Iterable[str]) -> Iterator[tuple[str, bool]]:
    yield from ((piece, False) for piece in pieces)
    yield "", True


def batches_by_length(collator: Collator, examples: Sequence[Example], batch_size: int) -> list[list[int]]:
    """The places of each batch's examples. Blank sources are in none."""
    order = [place for place, example in enumerate(examples) if example.source.strip()]
    order.sort(key=lambda place: -len(examples[place].source))
    keys = collator.batch_keys([examples[place] for place in order]) or [None] * len(order)
    groups = grouped(zip(keys, order, strict=True))
    return [batch for group in groups.values() for batch in in_blocks(group, batch_size)]


def independent_parts(collator: Collator, examples: Sequence[Example], batch_size: int) -> list[list[int]]:
    """The places of parts that several processes can translate, each as one process would."""
    return collator.chains(examples) or batches_by_length(collator, examples, batch_size)


@torch.no_grad()
@fixed_weights()
def token_scores(translator: Translator, examples: Sequence[Example], batch_size: int) -> list[dict[str, list[float]]]:
    """For each example, its references' log-probabilities by token. A source is read once for all of them.

    A text is left out if the model cannot be given it, since it is too long or lacks its tags.
    """
    examples = list(translator.read(replace(example, references=_fitting(translator, example)) for example in examples))
    scores: list[dict[str, list[float]]] = [{} for _ in examples]
    scored = [place for place, example in enumerate(examples) if example.references]
    for members in batches_by_length(translator, [examples[place] for place in scored], batch_size):
        places = [scored[member] for member in members]
        rows = _score_batch(translator, [examples[place] for place in places])
        for place, row in zip(places, rows, strict=True):
            scores[place] = dict(zip(examples[place].references, row, strict=False))
    return scores


def _fitting(translator: Translator, example: Example) -> list[str]:
    if not (example.references and translator.vocabulary_for(example).only_text):
        return []
    lengths = translator.lengths([replace(example, references=[text]) for text in example.references])
    return [text for text, length in zip(example.references, lengths, strict=True) if length <= translator.max_length]


def _score_batch(translator: Translator, examples: Sequence[Example]) -> list[list[list[float]]]:
    """[B][K][tokens]. An example with fewer references repeats its last, which shares all prefixes and so is free."""
    count = max(len(example.references) for example in examples)
    pairs = [replace(e, references=e.references[: k + 1][-1:]) for e in examples for k in range(count)]
    flat = translator.collate(pairs).target  # [B * K, T]
    assert flat is not None
    targets = Sequences(flat.tokens.unflatten(0, (-1, count)), flat.lengths.view(-1, count))
    policy = policy_of(translator.encode(translator.collate(examples).to(translator.device)))
    log_probs = policy.score(targets.to(translator.device)).log_probs.cpu()  # [B, K, T]
    return [[log_probs[b, k, :end].tolist() for k, end in enumerate(ends)] for b, ends in enumerate(targets.lengths)]
