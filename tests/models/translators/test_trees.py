"""Tree constraints against a parser of whole texts, on a vocabulary whose tokens cut across labels and brackets."""

import random
import re
from itertools import permutations, product

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from seqrl.core.encoded import Context
from seqrl.core.vocabulary import Vocabulary
from seqrl.errors import InputError
from seqrl.objective import Objective, SamplingOptions
from seqrl.records import Example, Sequences
from seqrl.search import SearchOptions, translate_nbest
from seqrl.search.rules.trees import TreeConstraints
from tests.scripted import Arbitrary, Scripted

TEXTS = ["", "", *"[] abjoin", " [", "[a", "] ]", "][", "ab", "b ", " a", "join [", "a]", ""]
IDS = {text: token for token, text in enumerate(TEXTS) if text}
VOCABULARY = Vocabulary(
    len(TEXTS), 0, 1, lambda texts: [[IDS[c] for c in text] for text in texts], lambda ids: [TEXTS[n] for n in ids]
)
LABELS = st.sampled_from(["a", "ab", "b", "join"])
NODES = st.recursive(
    st.tuples(LABELS, st.just([])), lambda inner: st.tuples(LABELS, st.lists(inner, max_size=3)), max_leaves=4
)
FORESTS = st.lists(NODES, max_size=2)
seeded = settings(max_examples=40, deadline=None, derandomize=True, database=None)


def written(forest):
    return " ".join(f"[{label} {written(children)}]" for label, children in forest)


def shape(text, ordered):
    """None if the brackets do not balance."""
    stack = [("", [])]
    for piece in re.findall(r"\[[^\s\[\]]*|\]", text):
        if piece != "]":
            stack.append((piece[1:], []))
        elif len(stack) == 1:
            return None
        else:
            label, children = stack.pop()
            stack[-1][1].append((label, children if ordered and label == "join" else sorted(children)))
    return sorted(stack[0][1]) if len(stack) == 1 else None


def arrangements(forest):
    for order in permutations(forest):
        for choice in product(*map(arrangements, (children for _, children in order))):
            yield [(label, children) for (label, _), children in zip(order, choice, strict=True)]


class Table(Scripted):
    vocabulary = VOCABULARY


def is_reachable(source, ordered, outputs):
    rule, encoded = TreeConstraints(ordered), Table(None, [source])
    rule.prepare(encoded, torch.tensor([999]))
    for tokens in outputs:
        rows = Sequences.pad([tokens[:end] for end in range(len(tokens) + 1)], 0)
        context = Context(encoded.batch, VOCABULARY, 0 * rows.lengths, rows, rows.lengths >= 0)
        scores = rule(torch.zeros(len(rows.lengths), len(TEXTS)), context)
        yield bool(scores[range(len(scores)), [*tokens, 1]].isfinite().all())


def cut_up(text, generator):
    tokens = []
    while text:
        piece = generator.choice([piece for piece in IDS if text.startswith(piece)])
        tokens, text = [*tokens, IDS[piece]], text[len(piece) :]
    return tokens


@seeded
@given(FORESTS, st.booleans(), st.integers(0, 99))
def test_every_finished_output_is_valid(forest, ordered, seed):
    def table(source, prefix):
        generator = random.Random(f"{seed} {prefix}")
        return [generator.gauss(3 * (token == 1 or "]" in text or "[" in text), 1) for token, text in enumerate(TEXTS)]

    options = SearchOptions(
        sampling=True, beam_size=4, max_len_b=150, min_len=0, tree_constraints=True, order_constr=ordered
    )
    found = options.build()(Table(table, [f"a {written(forest)}"]), seed)
    assert found.finished.any()
    for text, finished in zip(VOCABULARY.detokenize(found)[0], found.finished[0], strict=True):
        assert not finished or shape(text, ordered) == shape(written(forest), ordered)


@seeded
@given(FORESTS, st.booleans(), st.randoms(use_true_random=False))
def test_an_arrangement_is_reachable_in_any_tokens_if_and_only_if_it_is_valid(forest, ordered, generator):
    source, orders = written(forest), list(arrangements(forest))
    texts = [
        re.sub(" ", lambda _: generator.choice([" ", " ab ", " b a"]), written(generator.choice(orders)))
        for _ in range(6)
    ]
    texts += [text[:cut] + text[cut + 1 :] for text in texts if text for cut in [generator.randrange(len(text))]]
    expected = [shape(text, ordered) == shape(source, ordered) for text in texts]
    assert list(is_reachable(source, ordered, [cut_up(text, generator) for text in texts])) == expected


@pytest.mark.parametrize("source", ["[a ]", "[a [b ] ]", "[ab ] [a ]"])
def test_all_short_outputs_are_judged_as_the_parser_does(source):
    pieces = [IDS[text] for text in ("[", "]", "b", " ", "[a", "] ]", "][", "a]")]
    outputs = [list(tokens) for length in range(1, 5) for tokens in product(pieces, repeat=length)]
    expected = [shape("".join(TEXTS[n] for n in tokens), False) == shape(source, False) for tokens in outputs]
    assert list(is_reachable(source, False, outputs)) == expected
    assert any(expected)


def test_order_constr_fixes_only_the_children_of_a_join():
    texts = ["[join [b ][a ]]", "[join [a ][b ]]"]
    assert list(is_reachable(texts[1], True, VOCABULARY.tokenize(texts))) == [False, True]
    assert list(is_reachable("[a [a ][b ]]", True, VOCABULARY.tokenize(["[a [b ][a ]]"]))) == [True]


@pytest.mark.parametrize("family", ["byt5", "llama"])
def test_it_holds_in_a_beam_and_in_the_loss_with_a_real_tokenizer(tiny, family):
    translator, example = tiny(family), Example("[a [b x ] [c y ] ]", ["[a [c y ] [b x ] ]"])
    eager = {"lexicon": [*translator.vocabulary.tokenize(["[]"])[0], translator.vocabulary.eos], "lexicon_reward": 99.0}
    options = SearchOptions(beam_size=3, nbest=3, max_len_b=40, tree_constraints=True, **eager)
    [found] = translate_nbest(translator, options.build(), [example])
    assert {str(shape(one.text, False)) for one in found if one.finished} == {str(shape(example.source, False))}
    objective = Objective([Arbitrary()], max_decoding_len=9, search=SamplingOptions(tree_constraints=True, **eager))
    assert objective(translator, translator.collate([example])).loss.isfinite()


@pytest.mark.parametrize(
    ("source", "problem"),
    [("[a [b ]", r"\[a is not closed"), ("[a ] ]", r"\] at character 6"), ("[" * 200, "100 deep")],
)
def test_unbalanced_brackets_name_their_line(source, problem):
    with pytest.raises(InputError, match=rf"a\.tsv:3 .*{problem}"):
        TreeConstraints().check([Example(source, origin="a.tsv:3")])


def test_a_label_whose_characters_the_tokens_split_is_refused(tiny):
    with pytest.raises(InputError, match=r"split a character of '\[größe \]'"):
        translate_nbest(tiny("byt5"), SearchOptions(tree_constraints=True).build(), ["[größe x ]"])
