import sys

import pytest
import torch
from transformers import AutoModelForSeq2SeqLM

from seqrl.models.tuned import encoded
from seqrl.models.tuned.steppers import FixedStepper
from seqrl.records import Example
from seqrl.search import SearchOptions, translate, translate_nbest
from tests import naive


def test_translations_keep_their_order_and_a_blank_source_stays_blank(tiny, examples):
    translator, searcher = tiny("t5-gated"), SearchOptions(max_len_b=8).build()
    alone = [translate(translator, searcher, [example])[0].text for example in examples]
    assert len(set(alone)) > 1
    together = translate(translator, searcher, [Example(" "), *examples], batch_size=3)
    assert together[0].text == ""
    assert [output.text for output in together[1:]] == alone


def test_nbest_lists_carry_their_tokens_and_scores(tiny):
    [found] = translate_nbest(tiny("bart"), SearchOptions(beam_size=4, nbest=3, max_len_b=8).build(), ["a dog"])
    assert len(found) == 3
    for output in found:
        assert "".join(output.tokens).replace("Ġ", " ").removesuffix("</s>").strip() == output.text
        assert output.score == pytest.approx(sum(output.token_scores) / len(output.tokens))


def test_scoring_the_reference_equals_the_forward_pass_whatever_the_penalties(tiny, family, examples):
    translator = tiny(family).eval()
    found = translate(
        translator, SearchOptions(score_reference=True, temperature=0.3, word_reward=1.0).build(), examples
    )
    for example, output in zip(examples, found, strict=True):
        assert output.text == example.references[0]
        assert -output.score == pytest.approx(
            naive.cross_entropy(translator.model, translator.collate([example]), 0).item()
        )


@pytest.mark.parametrize("path", ["tuned", "fixed-shapes", "generic"])
def test_alignments_are_the_last_layers_cross_attention(tiny, tiny_folder, family, examples, path, monkeypatch):
    if path == "fixed-shapes":
        monkeypatch.setattr(encoded, "CompactStepper", FixedStepper)
    translator = tiny(family, tuned=path != "generic")
    model = AutoModelForSeq2SeqLM.from_pretrained(tiny_folder(family), attn_implementation="eager")
    soft, hard = (
        translate(translator, SearchOptions(score_reference=True, print_alignment=kind).build(), examples)
        for kind in ("soft", "hard")
    )
    for place, example in enumerate(examples):
        batch = translator.collate([example])
        inputs = torch.cat([batch.prompt, batch.target.tokens[:, :-1]], dim=1)
        output = model(batch.source.tokens, decoder_input_ids=inputs, output_attentions=True)
        expected = output.cross_attentions[-1][0].mean(0)[batch.prompt.size(1) - 1 :].detach()
        torch.testing.assert_close(torch.tensor(soft[place].alignment), expected)
        expected[:, hard[place].source_tokens.index("</s>")] = 0
        assert hard[place].alignment == [(int(row.argmax()), n) for n, row in enumerate(expected[:-1])]


@pytest.mark.parametrize("tuned", [True, False])
def test_the_cache_changes_nothing_and_kept_dropout_does(tiny, examples, tuned):
    translator = tiny("nllb", tuned=tuned).eval()
    cached, uncached, dropped = (
        [output.score for output in translate(translator, SearchOptions(3, max_len_b=6, **options).build(), examples)]
        for options in ({}, {"use_cache": False}, {"retain_dropout": True})
    )
    assert uncached == pytest.approx(cached, abs=1e-5)
    assert dropped != pytest.approx(cached, abs=1e-3)
    assert not any(module.training for module in translator.modules())


def test_text_constraints_hold_for_every_tokenizer(tiny, family):
    translator = tiny(family)
    [output] = translate(
        translator, SearchOptions(4, max_len_b=20).build(), [Example("a", prefix="so", constraints=["gut"])]
    )
    assert output.text.startswith("so")
    assert " gut" in output.text
    [output] = translate(translator, SearchOptions(allowed_outputs=["ein hund", "eine katze"]).build(), ["a"])
    assert output.text in ("ein hund", "eine katze")


def test_callbacks_know_their_sentence_through_sorting_and_batching(tiny):
    translator, sources = tiny(), ["b", "cccc", "", "dd", "eeeee"]
    letters = {source: translator.vocabulary.tokenize([source])[0][-1:] for source in sources}

    def by_place(batch_id, input_ids):
        return letters[sources[batch_id]]

    def factory(examples):
        return lambda batch_id, input_ids: letters[examples[batch_id].source]

    for options in ({"prefix_allowed_tokens_fn": by_place}, {"prefix_allowed_tokens_factory": factory}):
        found = translate(translator, SearchOptions(2, max_len_b=1, **options).build(), sources, batch_size=2)
        assert [output.text for output in found] == [source[:1] for source in sources]


def test_the_seed_fixes_kept_dropout_and_leaves_the_generator_alone(tiny):
    def scores(seed):
        searcher = SearchOptions(retain_dropout=True, seed=seed, max_len_b=4).build()
        return [output.score for output in translate(translator, searcher, ["a dog"] * 2, batch_size=1)]

    translator, state = tiny("nllb"), torch.get_rng_state()
    assert scores(1) == scores(1) != scores(2)
    assert len(set(scores(1))) == 2
    assert torch.equal(torch.get_rng_state(), state)


def test_a_hard_alignment_leaves_out_the_eos_that_was_asked_for(tiny):
    searcher = SearchOptions(prefix_tokens=[5, 6, 7], eos=7, print_alignment="hard").build()
    [output] = translate(tiny(), searcher, ["a dog"])
    assert [place for _, place in output.alignment] == [0, 1]


def test_the_largest_limit_is_the_models(tiny):
    translator = tiny(max_length=8)
    [output] = translate(translator, SearchOptions(max_len_b=sys.maxsize, word_reward=99.0).build(), ["a"])
    assert len(output.tokens) == translator.vocabulary.max_length
