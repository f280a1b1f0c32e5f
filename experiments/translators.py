"""The figures of docs/explanation/translator-results.md, on real models. A result in results/ is not measured again.

python experiments/translators.py speech wait_k ...   # some, or with no name all

They need the data of download_data.py, the program espeak-ng, and the run of configs/multi30k/likelihood.yaml.
"""

import argparse
import json
from dataclasses import replace
from itertools import product
from pathlib import Path
from statistics import fmean

import soundfile
import soxr
import torch
import transformers as hf
import translator_data
import yaml
from tables import RESULTS, write_results

from seqrl.analysis.significance import compare, standard_measures
from seqrl.cli import main as seqrl
from seqrl.data import Corpus, FileFormat, read_corpus
from seqrl.models import AutoTranslator, TwoPass
from seqrl.rewards import CER, WER, corpus_scores
from seqrl.runs.atomic import write_text
from seqrl.runs.results import BEFORE_FILE, read_outputs
from seqrl.search import SearchOptions, TwoPhase, translate
from seqrl.search.rules.trees import Tree

DATA, MADE, RUNS = Path("data"), translator_data.OUTPUT, Path("runs/translators")
LIKELIHOOD = "runs/multi30k/likelihood"
WHISPER, SMOL = "openai/whisper-tiny", "HuggingFaceTB/SmolLM2-135M-Instruct"
GREEDY = SearchOptions(max_len_b=60).build()
NO_VALIDATION = ["--data.val=null", "--data.val_size=0"]


def fit(config: str | Path, *flags: str, run: str | None = None, data: str | None = None) -> Path:
    """The last model is kept, because each config validates only at its end."""
    if data is not None:
        made(data)
    root = RUNS / (run or config)
    if not (root / "model").exists():
        quiet = ["--trainer.enable_progress_bar=false", "--trainer.enable_checkpointing=false", "--overwrite=true"]
        path = config if isinstance(config, Path) else f"configs/translators/{config}.yaml"
        seqrl(["fit", f"--config={path}", f"--trainer.default_root_dir={root}", *quiet, *flags])
    return root


def made(name: str) -> Path:
    if not (MADE / name / "val.tsv").exists():
        translator_data.make(name, DATA)
    return MADE / name / "val.tsv"


def scores(examples: list, texts: list[str]) -> dict:
    return {name: score.score for name, score in corpus_scores(examples, texts).items()}


def before_and_after(root: Path, split: str = "val") -> dict:
    return {"before": read_outputs(root, split, BEFORE_FILE), "after": read_outputs(root, split)}


def speech() -> list[dict]:
    rows = []
    for model, (examples, texts) in before_and_after(fit("speech", data="speech")).items():
        rows.append({"model": model} | {r.name: -100 * r.corpus_score(examples, texts) for r in (WER(), CER())})
    return rows


@torch.no_grad()
def agreement() -> list[dict]:
    """Greedy outputs that equal those of `generate`, which gets one sentence at a time."""
    heard = list(Corpus(str(made("speech"))).stream(FileFormat(), audio=True))[:40]
    model, processor = hf.AutoModelForSpeechSeq2Seq.from_pretrained(WHISPER), hf.AutoProcessor.from_pretrained(WHISPER)
    transcripts = []
    for example in heard:
        sound = soxr.resample(*soundfile.read(MADE / "speech" / example.source, dtype="float32"), 16_000)
        inputs = processor(sound, sampling_rate=16_000, return_tensors="pt", return_attention_mask=True)
        transcripts += processor.batch_decode(model.generate(**inputs, language="en", max_new_tokens=60), True)

    read, prompt = read_corpus(DATA / "multi30k/val.en")[:20], "Translate into German: {source}"
    model, tokenizer = (
        hf.AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32),
        hf.AutoTokenizer.from_pretrained(SMOL),
    )
    answers = []
    for example in read:
        chat = [{"role": "user", "content": prompt.format(source=example.source)}]
        inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
        answers.append(
            tokenizer.decode(model.generate(**inputs, max_new_tokens=60)[0, inputs["input_ids"].size(1) :], True)
        )

    rows = []
    for name, options, examples, expected in (
        (WHISPER, {"source_lang": "en"}, heard, transcripts),
        (SMOL, {"prompt": prompt, "protect": False, "split_sentences": False}, read, answers),
    ):
        found = translate(AutoTranslator(name, **options), GREEDY, examples, batch_size=20)
        equal = sum(one.text == text.strip() for one, text in zip(found, expected, strict=True))
        rows.append({"model": name, "sentences": len(examples), "equal": equal})
    return rows


def wait_k() -> list[dict]:
    examples = read_corpus(DATA / "multi30k/val.en", DATA / "multi30k/val.de")[:300]
    rows = []
    for model, name in {"before": LIKELIHOOD, "after": str(fit("wait_k", *NO_VALIDATION))}.items():
        for k in (1, 3, 5, 9, 999):
            found = translate(AutoTranslator(name, wait_k=k), GREEDY, examples)
            lag = fmean(one.lag for one in found)
            rows.append({"model": model, "k": k, "lag": lag} | scores(examples, [one.text for one in found]))
    return rows


def context() -> list[dict]:
    # A model with context reads whole lines, so the one without does too.
    flags = {"none": ["--model.translator.context_size=0", "--model.translator.split_sentences=false"], "sources": []}
    runs = {name: fit("context", *own, run=f"context-{name}", data="documents") for name, own in flags.items()}
    rows = [(name, model, *found) for name, root in runs.items() for model, found in before_and_after(root).items()]
    rows.insert(0, rows.pop(1))  # p is against the trained model without context
    results = compare(standard_measures(rows[0][2])[0][0], [[texts] for *_, texts in rows])
    return [
        {"context": name, "model": model, "sentences": len(texts), **scores(examples, texts), "p": result.p_value}
        for (name, model, examples, texts), result in zip(rows, results, strict=True)
    ]


def two_phase() -> list[dict]:
    format = FileFormat({"target": "german"})
    examples = list(Corpus(str(made("speech"))).stream(format, audio=True))[:100]
    english = read_corpus(DATA / "multi30k/val.en")[: len(examples)]
    hearer, writer = AutoTranslator(WHISPER, source_lang="en"), AutoTranslator(LIKELIHOOD)
    beam, one = (SearchOptions(beam_size=4, max_len_b=60, nbest=n).build() for n in (4, 1))
    competing = [best for best, *_ in TwoPhase(hearer, beam, writer, one)(examples, batch_size=16)]
    best_transcripts = [found.text for found in translate(hearer, one, examples, batch_size=16)]
    outputs = {
        "best transcript": (best_transcripts, translate(writer, one, best_transcripts)),
        "4 transcripts": ([found.transcript for found in competing], competing),
        "true text": ([example.source for example in english], translate(writer, one, english)),
    }
    truth = [replace(example, references=[example.source]) for example in english]
    return [
        {"input": name, "wer": 100 * abs(WER().corpus_score(truth, heard))} | scores(examples, [f.text for f in found])
        for name, (heard, found) in outputs.items()
    ]


def two_pass() -> list[dict]:
    """Each system's decoders get as many steps in all, so one pass gets twice the config's."""
    examples = read_corpus(made("typos"))
    config = yaml.safe_load(Path("configs/translators/two_pass.yaml").read_text(encoding="utf-8"))
    config["model"]["translator"] = config["model"]["translator"]["init_args"]

    def plain(source: str, target: str, times: int = 1) -> AutoTranslator:
        flags = [f"--data.columns={json.dumps({'source': source, 'target': target})}", *NO_VALIDATION]
        flags.append(f"--trainer.max_steps={times * config['trainer']['max_steps']}")
        write_text(RUNS / "one_pass.yaml", yaml.safe_dump(config))
        return AutoTranslator(str(fit(RUNS / "one_pass.yaml", *flags, run=f"{source}-to-{target}")))

    joint, single = TwoPass(str(fit("two_pass", *NO_VALIDATION))), plain("source", "target", times=2)
    cascade, rows = (plain("source", "draft"), plain("draft", "target")), []
    drafts = [replace(example, references=[example.extra["draft"]]) for example in examples]
    for width in (1, 4):
        search = SearchOptions(beam_size=width, max_len_b=60).build()
        outputs = {
            "One pass": translate(single, search, examples),
            "Cascade": [best for best, *_ in TwoPhase(cascade[0], search, cascade[1], search)(examples)],
            "Two passes": translate(joint, search, examples),
        }
        texts = [[one.text for one in found] for found in outputs.values()]
        results = compare(standard_measures(examples)[0][0], [[own] for own in texts])
        for (name, found), own, result in zip(outputs.items(), texts, results, strict=True):
            mended = [one.transcript or example.source for one, example in zip(found, examples, strict=True)]
            row = {"model": name, "beam": width, "wer": 100 * abs(WER().corpus_score(drafts, mended))}
            rows.append(row | scores(examples, own) | {"p": result.p_value})
    return rows


def tags() -> list[dict]:
    translator, examples = AutoTranslator(str(fit("tags", *NO_VALIDATION, data="tags"))), read_corpus(made("tags"))
    found, pairs = translate(translator, GREEDY, examples), []
    for example, output in zip(examples, found, strict=True):
        wanted = dict(zip(example.references[0].split(), example.extra["tags"].split(), strict=True))
        firsts = [tag for token, tag in zip(output.tokens, output.tags, strict=False) if token.startswith("▁")]
        pairs += [(tag, wanted[word]) for word, tag in zip(output.text.split(), firsts, strict=False) if word in wanted]
    shares = {"right": fmean(a == b for a, b in pairs), "always_lower": fmean(b == "L" for _, b in pairs)}
    return [{"words": len(pairs), **shares, **scores(examples, [one.text for one in found])}]


def trees() -> list[dict]:
    examples, rows = read_corpus(made("trees")), []
    for steps, constrained in product((4, 25), (False, True)):
        run = fit("trees", *NO_VALIDATION, f"--trainer.max_steps={steps}", run=f"trees-{steps}")
        options = SearchOptions(max_len_b=80, tree_constraints=constrained, order_constr=constrained)
        texts = [one.text for one in translate(AutoTranslator(str(run)), options.build(), examples)]
        parsed = [Tree(example.source, True, example.describe()) for example in examples]
        ends = [(tree, tree.after(tree.start, text)) for tree, text in zip(parsed, texts, strict=True)]
        valid = sum(state is not None and tree.is_complete(state) for tree, state in ends)
        rows.append({"steps": steps, "constrained": constrained, "valid": valid} | scores(examples, texts))
    return rows


def multilingual() -> list[dict]:
    root = fit("multilingual")
    return [
        {"pair": f"en-{language}", "model": model} | scores(*found)
        for language in ("de", "fr")
        for model, found in before_and_after(root, f"val.{language}").items()
    ]


PARTS = {
    part.__name__: part for part in (agreement, speech, wait_k, context, two_phase, two_pass, tags, trees, multilingual)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"Any of {', '.join(PARTS)}.")
    for part in parser.parse_args().parts or PARTS:
        if not (RESULTS / f"{part}.csv").exists():
            write_results(part, PARTS[part]())
