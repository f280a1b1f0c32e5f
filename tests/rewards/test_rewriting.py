"""The rewards and measures of a rewriting job."""

import pytest
import sacrebleu
import torch
import transformers as hf

from seqrl.data import FileFormat
from seqrl.data.judgements import read_labelled
from seqrl.errors import InputError
from seqrl.objective import Objective
from seqrl.records import Example
from seqrl.rewards import BLEU, SARI, ChrF, Classifier, CopiedSource, Guarded, Reward
from seqrl.rewards.composite import Keeping
from seqrl.rewards.lexical.rewriting import RightChrF, WordJudge
from tests import naive


class Table(Reward):
    def __init__(self, name, **scores):
        self.name, self.scores = name, scores

    def score(self, examples, hypotheses):
        return [self.scores[text] for text in hypotheses]


def test_a_classifier_reads_the_output_alone_as_a_pipeline_does(save_encoder):
    folder = save_encoder(hf.BertForSequenceClassification, id2label={0: "NO", 1: "Maybe", 2: "YES"})
    texts = ["the cat sat", "hund"]
    expected = [
        {one["label"]: one["score"] for one in row}
        for row in hf.pipeline("text-classification", folder, top_k=None)(texts)
    ]
    sources = [Example("a dog", extra={"Wanted": "no"}), Example("ran home", extra={"Wanted": " yes"})]
    fixed, by_row = (
        Classifier(folder, **options)(sources, [texts] * 2).total
        for options in ({"label": "maybe"}, {"column": "wanted"})
    )
    torch.testing.assert_close(fixed, torch.tensor([[row["Maybe"] for row in expected]] * 2))
    torch.testing.assert_close(by_row, torch.tensor([[row[label] for row in expected] for label in ("NO", "YES")]))


def test_overlap_with_the_source_is_sacrebleus_and_leaves_the_prefix_out():
    sources, outputs = (
        ["the food was cold and late .", "we will not go back"],
        ["the food was hot .", "we will go back"],
    )
    examples = [Example(source, ["unrelated"], source_prefix="to positive: ") for source in sources]
    bleu, chrf = BLEU(compare_with="source"), ChrF(compare_with="source")
    assert bleu.corpus_score(examples, outputs) == pytest.approx(sacrebleu.corpus_bleu(outputs, [sources]).score / 100)
    expected = [
        sacrebleu.sentence_chrf(output, [source]).score / 100 for output, source in zip(outputs, sources, strict=True)
    ]
    assert chrf.totals(list(map(Example, sources)), [[text] for text in outputs])[:, 0].tolist() == pytest.approx(
        expected
    )
    assert bleu.measures != BLEU().measures


@pytest.mark.parametrize("overlap", [BLEU, ChrF])
def test_a_rewrite_loses_nothing_for_its_new_capital(overlap):
    example, outputs = Example("I guess this is late.", ["I guess this is late."]), ["This is late.", "this is late."]
    for options in ({"compare_with": "source"}, {"compare_with": "source", "lowercase": False}, {}):
        [[capital, small]] = overlap(**options)([example], [outputs]).total
        assert (capital == small) == (options == {"compare_with": "source"})


@pytest.mark.parametrize("shift", [0, -5])
def test_with_keep_neither_copying_nor_flattery_pays(shift):
    style = Table("style", copy=0.05 + shift, good=0.9 + shift, wordy=0.9 + shift, flattery=1 + shift)
    reward = Keeping(style, Table("same", copy=1, good=0.6, wordy=0.8, flattery=0.1), level=None)
    reward.find_level([Example("", ["good"])])
    [[copy, good, wordy, flattery]] = reward([Example("")], [["copy", "good", "wordy", "flattery"]]).total
    assert good == wordy
    assert good > 4 * max(copy, flattery)


def test_keeping_half_of_the_level_earns_a_quarter():
    reward = Keeping(Table("style", half=0.8), Table("same", half=0.3), level=0.6)
    assert reward([Example("")], [["half"]]).total.item() == pytest.approx(0.2)


def test_a_rewrite_earns_only_what_it_gains_over_its_source():
    style = Table("style", **{"a b c": 0.4, "a b": 0.7, "a c": 0.1})
    objective = Objective([style], keep=ChrF(compare_with="source"), keep_level=0.01)
    objective.check([example := Example("a b c", ["a b"])])
    rewards = objective.reward([example], [["a b c", "a b", "a c"]])
    torch.testing.assert_close(rewards.total, torch.tensor([[0, 0.3, 0]]))
    torch.testing.assert_close(rewards.parts["style"], torch.tensor([[0.4, 0.7, 0.1]]))


def test_the_source_is_not_logged_as_an_output_that_copies():
    objective = Objective([Guarded(ChrF(compare_with="source"), [CopiedSource()])], keep=BLEU(compare_with="source"))
    objective.check([example := Example("a b c", ["a b"])])
    assert objective.reward([example], [["a b c", "a b", "a c", "b c"]]).notes["guard/copied_source"] == 1 / 4


@pytest.mark.parametrize(("name", "content"), [("a.txt", "the cat\n" * 20), ("a.csv", "text,label\nthe cat,good\n")])
def test_texts_with_one_label_are_sent_to_wording(tmp_path, save_encoder, name, content):
    (path := tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=rf"{name}.*use the reward Wording"):
        Classifier(labels=str(path), encoder=save_encoder(hf.BertModel))


def test_with_keep_the_gradient_does_not_depend_on_the_rewards_scale(tiny, examples):
    translator = tiny().eval()

    def gradient(weight):
        objective = Objective([ChrF(weight=weight)], keep=ChrF(compare_with="source"), max_decoding_len=5)
        return naive.flat(naive.gradients(objective(translator, translator.collate(examples), seed=0).loss, translator))

    assert naive.relative_error(gradient(100), gradient(1)) < 1e-5


def test_sari_on_a_case_counted_by_hand():
    # Words: adds x of {x, y}, so F1 is 2/3; keeps a, which is wanted once in two, 2/3; deletes b, as both do, and not
    # the a that one deletes, 4/5. Pairs: adds "a x", which is wanted, 1; keeps none, 0; deletes "a b", as both do, 1.
    example = Example("a b", ["a x", "y"])
    assert SARI().corpus_score([example], ["A x"]) == pytest.approx((2 / 3 + 2 / 3 + 4 / 5 + 1 + 0 + 1) / 12)


def test_the_judge_prefers_a_rewrite_to_a_copy_and_to_flattery(tmp_path, save_encoder):
    rows = [
        f"the {thing} was {word}\t{label}\n"
        for thing in ("food", "room")
        for word, label in (("bad", "no"), ("good", "yes"))
    ]
    (path := tmp_path / "labels.tsv").write_text("text\tlabel\n" + "".join(rows))
    judge = WordJudge(Classifier(labels=str(path), label="yes", encoder=save_encoder(hf.BertModel)))
    example = Example("the room was bad", ["the room was good"])
    outputs = [["the room was good", "the room was bad", "good good good", ""]]
    assert judge([example], outputs).total.tolist() == [[1, 0, 1, 0]]
    rewrite, copy, flattery, _ = RightChrF(judge)([example], outputs).total[0]
    assert (rewrite, copy) == (1, 0)
    assert flattery < 0.3


def test_labels_are_read_as_people_type_them(tmp_path):
    (path := tmp_path / "labels.csv").write_text("Review;Stars\ngreat;Good\nfine; good. \nunread;\n;bad\nawful;bad\n")
    texts = read_labelled(str(path), FileFormat(columns={"text": "review", "label": "stars"}))
    assert [(text.source, text.label) for text in texts] == [("great", "Good"), ("fine", "Good"), ("awful", "bad")]
    path.write_text("text,label\n" + "".join(f"good,sentence {n}\n" for n in range(101)))
    with pytest.raises(InputError, match="columns swapped"):
        read_labelled(str(path))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "text,label\na,1.0\nb,NaN\nc,1\nd,#N/A\ne,10\nf,1.05\n"),
        ("a.jsonl", "".join(f'{{"text": "a", "label": {label}}}\n' for label in ("1.0", "NaN", "1", "10", "1.05"))),
    ],
)
def test_labels_are_read_as_programs_export_them(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert [text.label for text in read_labelled(str(tmp_path / name))] == ["1", "1", "10", "1.05"]
