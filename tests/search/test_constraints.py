"""Lexical constraints: against brute force, on tokens that cut across words, and where the model cannot write them."""

import re
from dataclasses import replace
from math import log

import pytest

from seqrl.core.vocabulary import Vocabulary
from seqrl.data import Glossary
from seqrl.errors import InputError
from seqrl.models import PerPair
from seqrl.records import Example
from seqrl.search import SearchOptions, translate, translate_nbest
from seqrl.search.finished import COUNTED_SHARE
from seqrl.search.loop import Loop
from seqrl.search.strategies.lexical import Phrases
from tests.scripted import EOS, PAD, A, B, C, Scripted, Worded, all_outputs, outputs_of, random_table, rescore, table_of
from tests.search.definitions import has_phrases, token_scores

PHRASES = [["b"], ["a b", "c"], ["c", "a"], ["a a b"], ["a", "a"], ["a b", "b c"], [["c a", "b"], "a a"]]
PIECES = [
    *("", "", " ", "a", " a", "-", "'", "\u2019", ".", "_", "{", "}", " l", " la", "é", "cole", " école", "École"),
    *(" Paris", "Par", "is", "ien", " pouvez", "vous", " vous", " Rad", "Rad", "weg", "我", "单", "车", "%", "s"),
]


def options_of(**given):
    return SearchOptions(**{"max_len_b": 4, "min_len": 0} | given)


def longest_pieces(text):
    pattern = "|".join(map(re.escape, sorted(PIECES[2:], key=len, reverse=True)))
    return [PIECES.index(piece) if piece in PIECES else len(PIECES) for piece in re.findall(f"{pattern}|(?s:.)", text)]


class Fluent(Scripted):
    """Subwords. It writes `wanted` if it may, and else is indifferent."""

    vocabulary = Vocabulary(
        size=len(PIECES),
        pad=PAD,
        eos=EOS,
        tokenize=lambda texts: list(map(longest_pieces, texts)),
        spell=lambda tokens: [[*PIECES, "?"][token] for token in tokens],
        unk=len(PIECES),
    )

    def __init__(self, wanted, example):
        self.wanted = (*map(PIECES.index, wanted.split("|")), EOS)
        super().__init__(self._logits, [example])

    def _logits(self, source, prefix):
        following = self.wanted[min(len(prefix), len(self.wanted) - 1)]
        return [9.0 * (token == following) - 0.01 * token for token in range(len(PIECES))]


def best_text(wanted, example):
    searcher = SearchOptions(3, max_len_b=12).build()
    return searcher.texts(Fluent.vocabulary, searcher(Fluent(wanted, example)))[0][0]


def glossary_of(tmp_path, row):
    (path := tmp_path / "terms.tsv").write_text(
        "source\ttarget" + "\tcase" * ("sensitive" in row) + f"\n{row}\n", encoding="utf-8"
    )
    return Glossary(path)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("order", ["ordered", "unordered"])
@pytest.mark.parametrize("constraints", PHRASES, ids=str)
def test_a_wide_beam_equals_brute_force(order, constraints, seed):
    table, options = random_table(seed), options_of(beam_size=130, constraints=order)
    example = Example("xyz", constraints=constraints)
    totals = {output: sum(token_scores(table, Example("xyz"), output, options)) for output in all_outputs(4)}
    draft = max(totals, key=lambda output: (output[-1] == EOS, totals[output] / len(output)))
    counted = len(draft) if has_phrases(draft, example, options) else max(1, COUNTED_SHARE * len(draft))
    expected = {o: total / min(len(o), counted) for o, total in totals.items() if has_phrases(o, example, options)}
    ranked = sorted(expected, key=lambda output: (output[-1] != EOS, -expected[output]))
    found = options.build()(Worded(table, [example]))
    assert outputs_of(found) == ranked != []
    assert found.scores[found.valid].tolist() == pytest.approx([expected[output] for output in ranked], abs=1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_a_narrow_beam_meets_phrases_that_only_just_fit_whatever_else_is_in_the_batch(seed):
    first, last = ["c a b", "b b"], [["c c", "a b a"], "b"]
    examples = [Example("x", constraints=first), Example("y"), Example("z", constraints=last)]
    options = options_of(beam_size=2 + seed % 2, max_len_b=5, constraints="ordered" if seed % 3 else "unordered")
    together = options.build()(Worded(random_table(seed), examples))
    for place, example in enumerate(examples):
        alone, outputs = options.build()(Worded(random_table(seed), [example])), outputs_of(together, place)
        assert outputs == outputs_of(alone)
        assert together.scores[place].tolist() == pytest.approx(alone.scores[0].tolist())
        assert all(token_scores(random_table(seed), example, output, options) is not None for output in outputs)


@pytest.mark.parametrize("stop_early", [True, False])
@pytest.mark.parametrize("seed", range(20))
def test_an_output_that_has_its_phrases_does_not_change(seed, stop_early):
    searcher = options_of(beam_size=2, max_len_b=7, min_len=2, stop_early=stop_early).build()
    plain = searcher(Worded(random_table(seed)))
    word = searcher.texts(Worded.vocabulary, plain)[0][0].split()[-1]
    found = searcher(Worded(random_table(seed), [Example("x", constraints=[word])]))
    assert (outputs_of(found)[0], found.scores[0, 0]) == (outputs_of(plain)[0], plain.scores[0, 0])
    assert len(set(outputs_of(found))) == 2


def test_a_draft_with_its_phrases_stays_even_if_they_lead_to_a_likelier_output():
    table = {(): {A: 0.45, B: 0.35, C: 0.2}, (A,): {C: 0.4, A: 0.3, B: 0.3}, (B,): {A: 0.51, B: 0.49}, (C,): {C: 1.0}}
    searcher = options_of(beam_size=2).build()
    for constraints in ([], ["c"]):  # "c c" has 0.2 and "a c" 0.18, but a plain beam of 2 loses the first "c"
        found = searcher(Worded(table_of(table), [Example("x", constraints=constraints)]))
        assert outputs_of(found)[0] == (A, C, EOS)


def test_a_phrase_keeps_a_place_in_the_beam_however_unlikely_it_is():
    table = table_of({(): {A: 0.6, B: 0.39, C: 0.01}, (A,): {EOS: 0.9, C: 0.1}, (B,): {EOS: 0.9, C: 0.1}})
    found = options_of(beam_size=2, normalize_scores=False).build()(Worded(table, [Example("x", constraints=["c"])]))
    assert outputs_of(found) == [(A, C, EOS), (C, EOS)]
    assert found.scores[0].tolist() == pytest.approx([log(0.06), log(0.01)])


def test_an_unlikely_phrase_buys_no_filler_and_loses_no_words():
    table = {(): {A: 0.989, C: 0.011}, (A,): {A: 1.0}, (A, A): {A: 1.0}, (A, A, A): {EOS: 0.98, C: 0.01, B: 0.01}}
    table |= {(A, A, A, *[B] * count): {B: 1.0} for count in range(1, 6)} | {(A, A, A, *[B] * 6): {C: 0.5, EOS: 0.5}}
    searcher = options_of(beam_size=4, max_len_b=12).build()
    found = searcher(Worded(table_of(table), [Example("x", constraints=["c"])]))
    # The mean would pick the longest, at log(0.005) / 11, and the sum would pick "c" alone.
    assert outputs_of(found) == [(A, A, A, C, EOS), (A, A, A, *[B] * 6, C, EOS), (C, EOS)]


@pytest.mark.parametrize(
    ("wanted", "phrase"),
    [
        (" l|'|é|cole|.", "école"),
        (" pouvez|-|vous", "vous"),
        ("Par|is| a", "Paris"),
        (" a| |Par|is", "a Paris"),
        ("我|单|车|我", "单车"),
        (" Rad|weg", "Rad"),
        (" a|%|s|.", "a%s"),
    ],
)
def test_a_phrase_is_met_wherever_it_stands_and_whatever_its_tokens(wanted, phrase):
    assert best_text(wanted, Example("x", constraints=[phrase])) == wanted.replace("|", "").strip()


@pytest.mark.parametrize(("wanted", "phrase"), [(" a|Rad", "Rad"), ("École", "école"), ("%| |s", "%s")])
def test_the_end_of_a_word_or_another_spelling_is_not_the_phrase(wanted, phrase):
    assert re.search(rf"(?<!\w){phrase}", best_text(wanted, Example("x", constraints=[phrase])))


def test_a_phrase_can_be_forced_after_an_apostrophe():
    assert best_text(" l|'|é|weg|.", Example("x", constraints=["école"])) == "l'école."


@pytest.mark.parametrize(
    ("row", "wanted", "stays"),
    [
        ("x\técole", "École| a", True),
        ("x\tÉcole", " l|\u2019|é|cole", True),
        ("x\técole\tsensitive", "École| a", False),
        ("x\tl'école", " l|\u2019|é|cole", True),
        ("x\tRad", "_|Rad", True),
        ("x\tRad", "{|Rad|}", False),
        ("x\tRad", " Rad|weg", False),
        ("x\t{Rad}", "{|Rad|}", True),
        ("x\tRad\ny\ta-Rad", " a|-|Rad", False),
        ("x\tRad\ny\ta-Rad", " la|-|Rad", True),
        ("x\tRad\ny\tRad Paris", " Rad| Paris", False),
    ],
)
def test_the_search_finds_a_term_where_the_glossary_does(tmp_path, row, wanted, stays):
    glossary, draft = glossary_of(tmp_path, row), wanted.replace("|", "").strip()
    text = best_text(wanted, glossary.constrain(Example("x")))
    assert glossary.count("x", draft) == (stays, 1)
    assert (text == draft) == stays
    assert glossary.count("x", text) == (1, 1)


def test_the_work_is_in_proportion_to_the_number_of_constraints(tiny, monkeypatch):
    translator, words = tiny(), [first + second for first in "bcdfg" for second in "hjklmnpqrs"]
    progress, calls = Phrases.progress, []
    monkeypatch.setattr(Phrases, "progress", lambda *given: calls.append(1) or progress(*given))

    def rows_looked_at(count):
        calls.clear()
        searcher = SearchOptions(5, max_len_b=4 * count).build()
        [output] = translate(translator, searcher, [Example("a", constraints=words[:count])])
        assert set(words[:count]) <= set(re.findall(r"\b\w\w", output.text))
        return len(calls)

    # Five leave room for a beam that starts with one row, so fifty may take a little more than ten times as many.
    assert rows_looked_at(50) < 11 * rows_looked_at(5)


def test_all_unwritable_constraints_are_named_before_any_search(tiny, monkeypatch):
    translator = tiny()
    monkeypatch.setattr(translator, "encode", None)
    lines = [["gut"], ["öl", "ja"], [["maß", "ähre"]]]
    examples = [Example("a", origin=f"in:{n}", constraints=phrases) for n, phrases in enumerate(lines)]
    message = r"in:1.* 1 more line.*cannot write 'öl', 'maß', 'ähre'. The tokenizer lacks 'ö', 'ß', 'ä'.*add_tokens"
    with pytest.raises(InputError, match=message):
        translate(translator, SearchOptions(2).build(), examples, batch_size=1)


def test_an_unwritable_form_leaves_the_others(tiny):
    with pytest.warns(UserWarning, match="cannot write 'öl'"):
        [output] = translate(tiny(), SearchOptions(2, max_len_b=9).build(), [Example("a", constraints=[["öl", "oel"]])])
    assert re.search(r"\boel", output.text)


def test_each_pairs_model_checks_its_own_constraints(tiny):
    pairs = PerPair([tiny(name, source_lang="en", target_lang=to) for name, to in [("t5", "de"), ("byt5", "fr")]])
    searcher, example = SearchOptions(2, max_len_b=9).build(), Example("a", constraints=["öl"], target_lang="fr")
    assert "öl" in translate(pairs, searcher, [example])[0].text
    with pytest.raises(InputError, match="cannot write 'öl'"):
        translate(pairs, searcher, [replace(example, target_lang="de")])


def test_a_phrase_that_the_tokenizer_drops_is_refused():
    encoded = Worded(random_table(), [Example("x", origin="in.txt:7", constraints=["\u200b"])])
    encoded.vocabulary = replace(encoded.vocabulary, tokenize=lambda texts: [[] for _ in texts])
    with pytest.raises(InputError, match=r"in\.txt:7.*turns them into ''"):
        options_of(beam_size=2).build()(encoded)


@pytest.mark.parametrize(
    ("given", "options"), [({"constraints": ["[a]"]}, {}), ({"prefix": "[a]"}, {}), ({}, {"allowed_outputs": ["[a]"]})]
)
def test_text_that_whisper_is_barred_from_is_refused_with_the_remedy(tiny, spoken, given, options):
    with pytest.raises(InputError, match=r"cannot write '\[a\]'.*barred from writing '\[', '\]'.*suppress_tokens"):
        translate(tiny("whisper"), SearchOptions(2, **options).build(), [replace(spoken[0], **given)])


def test_an_allowed_output_that_whisper_is_barred_from_is_warned_of_once(tiny, spoken, caplog):
    found = translate(tiny("whisper"), SearchOptions(allowed_outputs=["[a]", "ja"]).build(), spoken, batch_size=1)
    assert {output.text for output in found} == {"ja"}
    assert caplog.text.count("cannot write '[a]'") == 1


def test_whisper_writes_one_space_before_a_phrase(tiny, spoken):
    translator = tiny("whisper")
    phrases = Phrases(replace(spoken[0], constraints=["ja"]), translator.vocabulary, ordered=False)
    [[space], _] = phrases.first_tokens(phrases.progress(()))
    [following] = phrases.progress((space,)).continuations
    assert translator.vocabulary.spell([space, following]) == ["Ġ", "j"]


def test_the_loss_scores_a_constrained_output_without_the_banned_eos():
    table, options, example = random_table(), options_of(beam_size=3), Example("x", constraints=["c a"])
    searcher, encoded = options.build(), Worded(table, [example])
    found = searcher(encoded)
    expected = [score for o in outputs_of(found) for score in token_scores(table, example, o, options, True)]
    assert rescore(searcher, encoded, found).log_probs[found.mask].tolist() == pytest.approx(expected, abs=1e-5)


def test_a_best_draft_that_has_its_phrase_needs_no_second_search(tiny, monkeypatch):
    translator, searcher, searches = tiny("marian").eval(), SearchOptions(4, max_len_b=6).build(), []
    drafts = translate_nbest(translator, replace(searcher, nbest=4), ["a dog"])[0]
    example = Example("a dog", constraints=[drafts[0].text])
    assert not all(drafts[0].text in draft.text for draft in drafts)
    search = Loop._search
    monkeypatch.setattr(Loop, "_search", lambda *given: searches.append(None) or search(*given))
    [best] = translate(translator, searcher, [example])
    assert len(searches) == 1
    assert translate_nbest(translator, replace(searcher, nbest=2), [example])[0][0] == best
    assert len(searches) == 3
