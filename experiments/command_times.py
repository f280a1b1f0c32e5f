"""Times each feature as a user waits for it, through the command and through Python. See docs/performance.md.

Needs BConTrasT (python experiments/download_data.py bcontrast) and an idle machine.
"""

import argparse
import compileall
import json
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import partial
from io import StringIO
from pathlib import Path
from random import Random
from shutil import rmtree
from statistics import median
from tempfile import TemporaryDirectory

import yaml
from sacrebleu import sentence_chrf
from tabulate import tabulate

import seqrl
from seqrl.analysis.significance import compare, standard_measures
from seqrl.cli.compare import RESAMPLES
from seqrl.data import read_corpus
from seqrl.rewards import ChrF, CrossEncoder

FAILING = 1 / 3  # of the lines, where a further search is timed
QUICK_ROUNDS = 5  # of a row that takes less than a second. Any other runs once.
VALIDATION_LINES = 10
INFORMAL = {"class_path": "Pattern", "init_args": {"forbid": r"\b(Sie|Ihnen|Ihr\w*)\b"}}
# A model-written glossary, of words that the model would not choose.
TERMS = {
    **{"thanks": "besten Dank", "great": "prima", "okay": "in Ordnung", "order": "Auftrag", "perfect": "bestens"},
    **{"ticket": "Eintrittskarte", "restaurant": "Gaststätte", "appointment": "Werkstatttermin", "good": "schön"},
    **{"movie": "Kinofilm", "sure": "klar", "car": "Wagen", "ride": "Tour", "thank you": "besten Dank"},
    **{"yes": "jawohl", "please": "bitte schön", "fine": "recht", "right": "korrekt", "awesome": "großartig"},
}


@dataclass
class Row:
    work: str
    command: str
    python: Callable[[], object]
    peer: str = ""  # an earlier row's work, or a command of sacreBLEU's
    is_quick: bool = False
    is_long: bool = False  # on many lines Python would only repeat the command's time, less its start
    without_steps: bool = False
    failing: float | None = None


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--data", type=Path, default="data/bcontrast", help="holds train.en and train.de")
    parser.add_argument("--model", default="google-t5/t5-small", help="a hub name")
    parser.add_argument("--encoder", default="sentence-transformers/all-MiniLM-L6-v2", help="of the evaluator")
    parser.add_argument("--lines", type=int, nargs="+", default=[10, 2000], help="the sizes to time")
    parser.add_argument("--words", type=int, default=4, help="the most in a source. So few keep the table to minutes")
    parser.add_argument("--long_in_python", action="store_true", help="time the long rows in Python at every size")
    parser.add_argument("--json", action="store_true", help="print a record for each row, in place of the table")
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    corpus = read_corpus(options.data / "train.en", options.data / "train.de")
    pairs = list({e.source: e.references[0] for e in corpus if len(e.source.split()) <= options.words}.items())
    if len(pairs) < max(options.lines) + VALIDATION_LINES:
        sys.exit(f"{options.data} has only {len(pairs)} short sources")
    Random(0).shuffle(pairs)  # the file goes by topic
    compileall.compile_dir(Path(seqrl.__file__).parent, quiet=1)  # as an installation does
    for name in seqrl.__all__:
        getattr(seqrl, name)  # so that Python's times are without the imports
    records = []
    for lines in options.lines:
        with TemporaryDirectory() as folder, chdir(folder):
            write_corpora(pairs[:lines], pairs[-VALIDATION_LINES:])
            has_long = options.long_in_python or lines == min(options.lines)
            records += timed(rows(options.model, options.encoder), lines, has_long)
    print(json.dumps(records, indent=2) if options.json else tabulate(records, "keys", "github", floatfmt=".2f"))


def rows(model: str, encoder: str) -> Iterator[Row]:
    """Each is timed before the next is made, which may read its results."""
    command = f"seqrl translate --model {model} --target_lang de --overwrite"
    translate = partial(seqrl.translate, model, target_lang="de", overwrite=True)
    yield Row("translate", f"{command} --input in.en --output out.de", partial(translate, "in.en", "python.de"))
    catalogue = partial(translate, "in.po", "python.po")
    yield Row("translate a catalogue", f"{command} --input in.po --output out.po", catalogue, "translate", is_long=True)
    for kind, write_rules in (("words", write_word_rules), ("lengths", write_length_rules)):
        rules = f"{kind}.yaml"
        failing = write_rules(rules)
        line = f"{command} --input in.en --output {kind}.de --requirements {rules}"
        python = partial(translate, "in.en", "python.de", requirements=rules)
        yield Row(f"further search, {kind}", line, python, "translate", is_long=True, failing=failing)

    line = "seqrl check --requirements words.yaml --source in.en --hypotheses out.de"
    python = partial(seqrl.check, "words.yaml", "in.en", "out.de")
    yield Row("check", line, python, "sacrebleu in.de -i out.de", is_quick=True)
    line = "seqrl score --reward ChrF --source in.en --references in.de --hypotheses out.de"
    yield Row("score with chrF", line, lambda: score(ChrF()), "sacrebleu in.de -i out.de -m chrf --sentence-level")
    line = "seqrl compare out.de words.de --references in.de"
    yield Row("compare", line, compare_outputs, "sacrebleu in.de -i out.de words.de -m bleu chrf --paired-bs -f text")

    write_scores()
    config = {"task": "evaluator", "model": {"encoder": {"name": encoder, "freeze": ["embeddings"]}}}
    config["data"] = {"train": {"scores": "scores.jsonl"}, "val": {"scores": "val-scores.jsonl"}}
    yield Row("fit an evaluator, one epoch", *fitting(config, max_epochs=1), is_long=True)
    Path("run/model").rename("evaluator")
    line = "seqrl score --evaluator evaluator --source in.en --hypotheses out.de"
    yield Row("score with that evaluator", line, lambda: score(CrossEncoder("evaluator")))
    config = {"model": {"translator": {"name": model, "target_lang": "de"}}}
    config["data"] = {"train": ["in.en", "in.de"], "val": ["val.en", "val.de"]}
    yield Row("fit, outside its steps", *fitting(config, max_steps=1), without_steps=True)


def timed(rows: Iterator[Row], lines: int, has_long: bool) -> Iterator[dict]:
    by_work: dict[str, float] = {}
    for row in rows:
        print(f"{row.work}, {lines} lines", file=sys.stderr)
        commands, peers = [], []
        for _ in range(QUICK_ROUNDS if row.is_quick else 1):  # in turns, so that a slow spell hits both alike
            commands.append(seconds(partial(run, row.command), row.without_steps))
            if row.peer:
                peers.append(by_work.get(row.peer) or seconds(partial(run, row.peer)))
        by_work[row.work] = median(commands)
        yield {
            "work": row.work,
            "lines": lines,
            "failing": row.failing,
            "command s": median(commands),
            "Python s": seconds(row.python, row.without_steps) if has_long or not row.is_long else None,
            "against": row.peer.partition(" ")[0],
            "peer s": median(peers) if peers else None,
            "times as long": median(commands) / median(peers) if peers else None,
        }


def seconds(work: Callable[[], object], without_steps: bool = False) -> float:
    rmtree("run", ignore_errors=True)
    with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
        start = time.perf_counter()
        work()
        whole = time.perf_counter() - start
    return whole - json.loads(Path("run/run.json").read_text())["seconds"] if without_steps else whole


def run(line: str) -> None:
    """A missed rate is no failure here."""
    program, *words = line.split()
    result = subprocess.run([Path(sysconfig.get_path("scripts"), program), *words], capture_output=True, text=True)
    if result.returncode and "Missed: " not in result.stderr:
        sys.exit(f"{line}\n{result.stderr}")


def fitting(config: dict, **limits: int) -> tuple[str, Callable[[], object]]:
    Path("config.yaml").write_text(yaml.safe_dump(config | {"trainer": {"default_root_dir": "run", **limits}}))
    return "seqrl fit --config config.yaml", partial(seqrl.fit, "config.yaml")


def score(reward: ChrF | CrossEncoder) -> None:
    reward.totals(read_corpus("in.en", "in.de"), [[text] for text in read("out.de")])


def compare_outputs() -> None:
    overlaps, length_ratio = standard_measures(read_corpus("in.en", "in.de"))
    for measure in (*overlaps, length_ratio):
        compare(measure, [[read("out.de")], [read("words.de")]], RESAMPLES, 0)


def write_corpora(pairs: list[tuple[str, str]], validation: list[tuple[str, str]]) -> None:
    for name, part in (("in", pairs), ("val", validation)):
        for language, texts in zip(("en", "de"), zip(*part, strict=True), strict=True):
            write(f"{name}.{language}", list(texts))
    header = 'msgid ""\nmsgstr "Language: de\\nContent-Type: text/plain; charset=UTF-8\\n"\n'
    write("in.po", [header, *(f'msgid {json.dumps(source, ensure_ascii=False)}\nmsgstr ""\n' for source, _ in pairs)])


def write_word_rules(path: str) -> float:
    """The informal address, and as many terms as it takes for enough lines to fail. It gives their share."""
    for count in range(1, len(TERMS) + 1):
        write("terms.tsv", ["source\ttarget", *map("\t".join, list(TERMS.items())[:count])])
        failing = write_rules(path, INFORMAL, {"class_path": "Terms", "init_args": {"glossary": "terms.tsv"}})
        if failing >= FAILING:
            break
    return failing


def write_length_rules(path: str) -> float:
    ratios = sorted(len(output) / len(source) for source, output in zip(read("in.en"), read("out.de"), strict=True))
    most = ratios[int(len(ratios) * (1 - FAILING)) - 1]
    return write_rules(path, {"class_path": "Length", "init_args": {"max_ratio": most}})


def write_rules(path: str, *guards: dict) -> float:
    """The share of the lines on which the first translation fails any."""
    Path(path).write_text(yaml.safe_dump([{"rate": 1, "guard": guard} for guard in guards]))
    with redirect_stderr(StringIO()):
        checked = seqrl.check(path, "in.en", "out.de")
    return len({failure["line"] for failure in checked.failing}) / checked.lines


def write_scores() -> None:
    """chrF stands in for people's scores, which would take as long to learn. Validation scores shifted references."""
    shifted = [text if place % 2 else read("val.de")[place - 1] for place, text in enumerate(read("val.de"))]
    for path, name, outputs in (("scores.jsonl", "in", read("out.de")), ("val-scores.jsonl", "val", shifted)):
        triples = zip(read(f"{name}.en"), outputs, read(f"{name}.de"), strict=True)
        scored = ({"source": s, "hypothesis": h, "score": sentence_chrf(h, [r]).score} for s, h, r in triples)
        write(path, list(map(json.dumps, scored)))


def read(path: str) -> list[str]:
    return Path(path).read_text(encoding="utf-8").splitlines()


def write(path: str, lines: list[str]) -> None:
    Path(path).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


if __name__ == "__main__":
    main()
