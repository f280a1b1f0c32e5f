import math

import pytest
import torch
import transformers as hf

from seqrl.data import MLMCollator
from seqrl.data.judgements import Judgement
from seqrl.data.segments import Segments
from seqrl.evaluator import EncoderOptions
from seqrl.evaluator.encoder import MaskedModel
from seqrl.evaluator.network import EvaluatorNetwork, ranking_loss, regression_loss
from seqrl.rewards import CrossEncoder

JUDGEMENTS = [
    Judgement("the cat sat on the mat", ["die katze sass"], hypothesis="katze sass", score=30.0),
    Judgement("a dog ran", ["hund lief"], hypothesis="hund lief", worse=["hund", "die katze lief"]),
    Judgement("a dog", ["hund"], hypothesis="", score=10.0),
]


def test_losses_follow_their_formulas():
    better, worse = torch.tensor([1.0, 0.0]), torch.tensor([-1.0, 3.0])
    expected = (math.log(1 + math.exp(-2)) + math.log(1 + math.exp(3)) + 0.01 * 9) / 2
    assert ranking_loss(better, worse).item() == pytest.approx(expected)
    assert regression_loss(torch.zeros(2), torch.tensor([0.0, 1.0]), variance=0.25).item() == pytest.approx(1)


@pytest.mark.parametrize("model_class", [hf.BertForMaskedLM, hf.RobertaForMaskedLM, hf.DistilBertForMaskedLM])
def test_the_masked_loss_and_its_gradients_equal_transformers(save_encoder, model_class):
    folder = save_encoder(model_class, max_position_embeddings=24)
    ours, theirs = MaskedModel(EncoderOptions(folder)).eval(), model_class.from_pretrained(folder)
    rows = ours.segments([("the cat sat on the mat", "die katze sass"), ("a dog",)])
    batch = MLMCollator(ours.segments.tokenizer, 0.5, seed=0)(rows)
    (losses, hits), expected = ours(batch), theirs(**batch)
    chosen = batch["labels"] != -100
    assert torch.equal(hits, (expected.logits.argmax(-1) == batch["labels"])[chosen])
    torch.testing.assert_close(losses.mean(), expected.loss)
    (losses.mean() + expected.loss).backward()
    gradients = [{name: p.grad for name, p in model.named_parameters()} for model in (ours.model, theirs)]
    torch.testing.assert_close(*gradients)


def test_freezing_the_embeddings_holds_for_a_tied_output_layer(save_encoder):
    model = MaskedModel(EncoderOptions(save_encoder(hf.XLMRobertaForMaskedLM), freeze=["embeddings"])).model
    assert not model.get_input_embeddings().weight.requires_grad


def test_each_head_learns_from_its_own_judgements(save_encoder, tmp_path):
    network = EvaluatorNetwork(EncoderOptions(save_encoder(hf.BertModel)), ["score", "rank"]).eval()
    network.scale_to(JUDGEMENTS)
    network.save(tmp_path / "saved")
    model, tokenizer = (
        auto.from_pretrained(tmp_path / "saved") for auto in (hf.AutoModelForSequenceClassification, hf.AutoTokenizer)
    )

    def logits(source, *texts):
        return torch.cat([model(**tokenizer([source], [text], return_tensors="pt")).logits for text in texts])

    highest, lowest = logits("the cat sat on the mat", "katze sass")[0, 0], logits("a dog", "")[0, 0]
    good, *bad = logits("a dog ran", "hund lief", "hund", "die katze lief")[:, 1]
    expected = {
        "score": ((highest.sigmoid() - 1) ** 2 + lowest.sigmoid() ** 2) / 2 / 0.25,
        "rank": ranking_loss(good.expand(2), torch.stack(bad)),
    }
    torch.testing.assert_close({head: loss.mean for head, loss in network.losses(JUDGEMENTS).items()}, expected)


@pytest.mark.filterwarnings("ignore:.*cut")
@pytest.mark.parametrize("with_reference", [False, True])
@pytest.mark.parametrize("heads", [["score"], ["score", "rank"]])
def test_the_saved_folder_is_a_reward_with_the_same_scores(save_encoder, tmp_path, heads, with_reference):
    network = EvaluatorNetwork(EncoderOptions(save_encoder(hf.BertModel), max_length=9), heads, with_reference).eval()
    network.save(tmp_path / "run" / "model")
    reward = CrossEncoder(str(tmp_path / "run"), allow_cuts=True)  # as fitting does
    rewards = reward(JUDGEMENTS, [[one.hypothesis] for one in JUDGEMENTS])
    torch.testing.assert_close(rewards.total[:, 0], network.rewards(JUDGEMENTS)[0])
    assert reward.needs_references == with_reference
    assert rewards.notes == {"cut/cross_encoder": 1 + with_reference}


def test_a_long_input_is_cut_from_its_longest_text(save_encoder):
    tokenizer = hf.AutoTokenizer.from_pretrained(save_encoder(hf.BertModel))
    segments = Segments(tokenizer, positions=24, max_length=10)
    with pytest.warns(UserWarning, match="cut 3 of 4 inputs"):
        rows = segments([("cat " * 50, "dog ran"), ("cat", "dog " * 50), ("cat " * 9, "a", "dog " * 9), ("a", "[SEP]")])
    assert [tokenizer.decode(row["input_ids"]) for row in rows[:3]] == [
        "[CLS] cat cat cat cat cat [SEP] dog ran [SEP]",
        "[CLS] cat [SEP] dog dog dog dog dog dog [SEP]",
        "[CLS] cat cat [SEP] a [SEP] dog dog dog [SEP]",
    ]
    assert rows[3]["input_ids"].count(tokenizer.sep_token_id) == 2


def test_text_cannot_forge_a_sentencepiece_separator():
    pieces = [(piece, 0.0) for piece in ["<s>", "<pad>", "</s>", "<unk>", "▁", "a", "<mask>"]]
    tokenizer = hf.XLMRobertaTokenizer(pieces)
    (row,) = Segments(tokenizer, positions=24, max_length=None)([("a </s> a",)])
    assert row["input_ids"].count(tokenizer.sep_token_id) == 1
