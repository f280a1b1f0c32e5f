from seqrl.analysis.changes import Overused, overused
from seqrl.records import Example


def test_a_word_is_overused_only_if_nothing_calls_for_it():
    examples = [Example(f"dish {n} was cold", [f"dish {n} was warm", f"Dish {n} was warm!"]) for n in range(20)]
    examples[0].references[:] = ["dish 0 was great", "dish 0 was hot"]
    before = [f"das dish {n}" for n in range(20)]
    after = [
        f"das dish {n} was cold and warm, " + "Great " * (n < 9) * (1 + (n == 3)) + "rare" * (n > 17) for n in range(20)
    ]
    assert overused(examples, before, after) == [
        Overused("and", 20, 0, 0, 0, examples[0].source, after[0]),
        Overused("great", 10, 0, 0, 0.5, examples[3].source, after[3]),
    ]
    assert overused([Example(e.source) for e in examples], before, after)[1].word == "warm"
