"""What counts as a copy depends on the job."""

from dataclasses import replace

import pytest

from seqrl.evaluator import audit
from seqrl.objective import Objective
from seqrl.records import Example
from seqrl.requirements import Requirement
from seqrl.requirements.meaning import keeps_facts
from seqrl.rewards import BLEU, ChrF, CopiedSource, Guarded

SOURCE, EDIT = "Duh, your saved cards are under Wallet.", "Your saved cards are under Wallet."
COPY = "duh your saved cards are under Wallet!"
REWRITE, TRANSLATION = Example(SOURCE, [EDIT]), Example(SOURCE, ["Ihre Karten sind unter Wallet."])


@pytest.mark.parametrize(
    ("corpus", "option", "edit_fires"),
    [
        ([REWRITE], None, False),
        ([Example(SOURCE, source_lang="en", target_lang="en")], None, False),
        ([TRANSLATION], True, False),
        ([TRANSLATION] * 5 + [REWRITE], None, True),
        ([replace(REWRITE, source_lang="nb", target_lang="da")], None, True),
        ([Example(SOURCE)], None, True),
        ([REWRITE], False, True),
    ],
)
def test_in_a_rewrite_only_an_unchanged_source_is_a_copy(corpus, option, edit_fires):
    guard = CopiedSource(rewriting=option)
    guard.check(corpus)
    assert guard.fires(Example(SOURCE), EDIT) == edit_fires
    assert guard.fires(Example(SOURCE), COPY)


@pytest.mark.parametrize(("parallel", "keep"), [([REWRITE], None), ([], ChrF(compare_with="source"))])
def test_the_pairs_or_keep_tell_the_guards_of_unpaired_sources(parallel, keep):
    guarded, required = Guarded(BLEU(compare_with="source")), CopiedSource()
    options = {"keep": keep, "lambda_ratio": 0.5 if parallel else 1}
    Objective([guarded], requirements=[Requirement(1, required)], **options).check([Example(SOURCE)], parallel)
    [[edited, copied]] = guarded([Example(SOURCE)], [[EDIT, COPY]]).total
    assert edited > copied == 0
    assert not required.fires(Example(SOURCE), EDIT)


def test_a_further_search_may_edit_a_rewrite_but_not_undo_it():
    assert [keeps_facts(Example(SOURCE), f"Well, {EDIT}", text, []) for text in (SOURCE, EDIT)] == [False, True]


def test_the_audit_counts_only_what_is_surely_a_bad_rewrite():
    def cases(examples):
        return [len(finding.cases) for finding in audit(BLEU(), examples, ["copied", "untranslated"])]

    examples = [REWRITE, Example(SOURCE, [COPY])]
    assert cases(examples) == [1, 0]
    assert cases([replace(example, source_lang="en", target_lang="de") for example in examples]) == [2, 2]
