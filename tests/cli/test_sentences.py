"""No sentence is lost, with the real t5-small. And the verdicts of translate and check."""

import json
from pathlib import Path

import pytest
import yaml

from seqrl.api.translating.pipeline import Pipeline
from seqrl.cli.translating import translate_options
from seqrl.models import AutoTranslator
from seqrl.records import Example
from seqrl.search import SearchOptions, Translation, translate, translate_nbest
from seqrl.search.sentences import Split
from seqrl.search.translations import joined

T5 = "--model google-t5/t5-small --target_lang de"
GREETING, IN_GERMAN = "Hi. Can you help me? Thanks.", "Hallo. Können Sie mir helfen? Vielen Dank."
BOATING = "Thank you. A man with a red life jacket sits in a small boat."


def write_rules(*guards, rate=1):
    rules = [{"rate": rate, "guard": {"class_path": name, "init_args": settings}} for name, settings in guards]
    Path("rules.yaml").write_text(yaml.safe_dump(rules))


def write_lines(*lines):
    Path("in.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))


def test_translate_keeps_every_sentence_and_placeholder(seqrl):
    Path("in.txt").write_text(f"{GREETING}\n\nSorry. Delete %s from <b>%d folders</b>?\n")
    greeting, blank, spans = seqrl(f"translate {T5} --input in.txt").out.splitlines()
    assert (greeting, blank) == (IN_GERMAN, "")
    assert spans.startswith("Entschuldigen Sie. ")
    assert all(spans.count(span) == 1 for span in ("%s", "%d", "<b>", "</b>"))
    assert seqrl(f"translate {T5} --input in.txt --no_split_sentences").out.startswith("Vielen Dank.\n")


def test_a_fragment_that_greedy_search_leaves_empty_gets_a_second_try(seqrl):
    Path("in.txt").write_text("Thanks. waffles, orange juice, etc.\n")
    assert seqrl(f"translate {T5} --input in.txt").out.startswith("Vielen Dank. Waffeln, Orangensaft")
    assert seqrl(f"translate {T5} --input in.txt --keep_incomplete").out.strip() == "Vielen Dank."


def test_a_line_with_an_empty_sentence_is_not_whole():
    split = Split(Example("Hi. Bye."), [Example("Hi."), Example("Bye.")], ["Hi.", " ", "Bye."])
    gaps = [joined(split, [Translation(text, True) for text in ("Hallo.", last)]).gap for last in ("Ciao.", "")]
    assert gaps == [False, True]


def test_python_and_validation_split_too(seqrl):
    translator, searcher, counts = (
        AutoTranslator("google-t5/t5-small", target_lang="de").eval(),
        SearchOptions().build(),
        [],
    )
    assert translate(translator, searcher, [GREETING], 1, counts.append)[0].text == IN_GERMAN
    assert sum(counts) == 1
    assert translate_nbest(translator, searcher, [GREETING])[0][0].text != IN_GERMAN
    Path("pairs.tsv").write_text(f"source\ttarget\n{GREETING}\t{IN_GERMAN}\n")
    model = "--model.translator.name google-t5/t5-small --model.translator.target_lang de"
    assert "100.00" in seqrl(f"validate {model} --data.val pairs.tsv --trainer.default_root_dir run").out


def test_t5_without_a_prefix_is_refused(refusal):
    assert "needs a source_prefix" in refusal("translate --model google-t5/t5-small --input val.en")


def test_lists_are_joined_and_constraints_keep_a_line_whole(seqrl):
    write_lines(
        {"source": GREETING}, {"source": GREETING, "constraints": ["Servus"]}, {"source": GREETING, "prefix": "Na"}
    )
    out, err = seqrl(f"translate {T5} --input in.jsonl --format jsonl --search.beam_size 3 --search.nbest 3")
    listed, constrained, prefixed = ([one["text"] for one in json.loads(line)["nbest"]] for line in out.splitlines())
    assert len(set(listed)) == 3
    assert all("helfen" in text and "Dank" in text for text in listed)
    assert all("Servus" in text for text in constrained)
    assert prefixed[0].startswith("Na")
    assert prefixed[0].endswith("Können Sie mir helfen? Vielen Dank.")
    assert "The sentences of 1 line(s) (in.jsonl:2) were translated at once" in err


def test_requirements_judge_the_whole_line_and_mend_its_sentences(seqrl):
    write_rules(("Length", {"column": "limit"}), ("Pattern", {"when": "help", "forbid": r"\bSie\b"}))
    write_lines(
        {"source": BOATING}, {"source": BOATING, "limit": 72}, {"source": f"{GREETING} Can you come? Do you swim?"}
    )
    out, err = seqrl(f"translate {T5} --input in.jsonl --requirements rules.yaml")
    free, limited, informal = out.splitlines()
    assert len(limited) <= 72 < len(free)
    assert all(word in limited for word in ("Vielen Dank. ", "Lebensjacke", "Boot"))
    assert "Sie" not in informal
    assert informal.startswith("Hallo. ")
    assert " Vielen Dank. " in informal
    assert "mended 2 output(s)" in err


def test_each_branch_of_a_choice_needs_its_term(seqrl):
    Path("terms.tsv").write_text("source\ttarget\nbike\tVelo\n")
    write_rules(("Terms", {"glossary": "terms.tsv"}))
    write_lines({"source": "{who, select, me {I take the bike.} other {The Velo is a bike.}}"})
    mine, other = seqrl(f"translate {T5} --input in.jsonl --requirements rules.yaml").out.split("other")
    assert "Velo" in mine
    assert "Velo" in other


def test_lines_that_pass_are_final_before_the_further_search(command):
    write_rules(("Pattern", {"when": "dog", "require": "zebra"}))
    pipeline = Pipeline(translate_options(f"{command} --requirements rules.yaml".split()))
    assert [place for place, _ in pipeline([Example("a dog"), Example("a cat")], id)] == [1, 0]


def test_a_missed_rate_has_its_status_after_everything_is_written(seqrl, command, capsys):
    Path("in.txt").write_text("a dog\na cat\n")
    write_rules(("Pattern", {"when": "cat", "require": "Ä"}), ("Pattern", {"when": "fish", "forbid": "a"}))
    with pytest.raises(SystemExit) as stop:
        seqrl(f"{command} --requirements rules.yaml --output out.txt")
    assert stop.value.code == 3
    assert len(Path("out.txt").read_text().splitlines()) == 2
    err = capsys.readouterr().err
    assert "Missed: pattern at 0.0%, below 100.0%." in err
    assert "Not applicable to this input: pattern_2." in err


def test_a_rate_below_one_allows_for_failures(seqrl):
    write_rules(("Length", {"column": "limit"}), rate=0.5)
    write_lines({"source": "Yes.", "limit": 50}, {"source": "Yes.", "limit": 1})
    assert "still fails on 1 line" in seqrl(f"translate {T5} --input in.jsonl --requirements rules.yaml").err


def test_a_rule_that_lacks_its_column_leaves_the_models_others_in_force(seqrl, tiny, command, refusal):
    tiny("marian").save("model")
    write_rules(("Length", {"column": "limit"}), ("DoNotTranslate", {"terms": ["dog"]}))
    Path("model", "requirements.yaml").write_text(Path("rules.yaml").read_text())
    Path("in.txt").write_text("a dog\n")
    line = f"{command} --model model --search.max_len_b 30 --search.word_reward -5"
    assert "dog" not in seqrl(f"{line} --requirements none").out
    assert "dog" in seqrl(line).out
    write_rules(("Length", {"column": "limit"}))
    assert "no limit in a column 'limit'" in refusal(f"{line} --requirements rules.yaml")
    write_rules(("DoNotTranslate", {"terms": ["fish"]}))
    assert "no requirement applies" in refusal(f"{line} --requirements rules.yaml")
    Path("model", "requirements.yaml").write_text("- {rate: 1, guard: stranger.Guard}")
    assert "--requirements none" in refusal(line)


def test_check_fails_a_missing_translation_that_no_rule_applies_to(seqrl):
    write_rules(("Pattern", {"when": "you", "forbid": "Sie"}))
    Path("in.txt").write_text("you go\n\nit rains\n")
    Path("out.txt").write_text("du gehst\n\n\n")
    with pytest.raises(SystemExit, match=r"Missed: 1 of 3 translations are missing, the first at in\.txt:3\."):
        seqrl("check --requirements rules.yaml --source in.txt --hypotheses out.txt --json result.json")
    result = json.loads(Path("result.json").read_text())
    assert (result["met"], result["missing"]) == (False, ["in.txt:3"])
