"""Times seqrl against transformers, CTranslate2, TRL and a plain training step. docs/performance.md explains the table.

Needs the benchmark extra (pip install '.[benchmark]') and Multi30k (python experiments/download_data.py multi30k).
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from statistics import median

import chat_workloads
import torch
import workloads
from contender import Contender, product_ceiling
from tabulate import tabulate
from workloads import Setup

from seqrl.data import read_corpus
from seqrl.nn.internals import has_fbgemm
from seqrl.records import Example

Batches = list[list[Example]]
Pairs = dict[tuple[str, str], Sequence[Contender]]  # the peer and seqrl, by the names of the work and the peer
SOURCES_PER_BATCH = 16
PARTS = ["rollout", "beam", "translate", "int8-bleu", "step", "step-costs", "scoring", "chat", "grpo"]
ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--data", type=Path, default="data/multi30k", help="holds val, test2016 and train.de")
    parser.add_argument("--model", default="google-t5/t5-small", help="a hub name or a folder")
    parser.add_argument("--source_prefix", default="translate English to German: ", help="put before each source")
    parser.add_argument("--encoder", default=ENCODER, help="the body of the evaluator that scores")
    parser.add_argument("--chat_model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="for chat and grpo")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS, help="what to time")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="for every contender")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads(), help="for every contender")
    parser.add_argument("--batches", type=int, default=2, help="batches of 16 sources in a round")
    parser.add_argument("--rounds", type=int, default=3, help="how often each is timed; the median counts")
    parser.add_argument("--json", action="store_true", help="print a record for each row, in place of the tables")
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    data, batches, rounds = options.data, options.batches, options.rounds
    setup = Setup(options.model, options.source_prefix, options.device, options.threads)
    corpus = read_corpus(data / "val.en", data / "val.de")
    *timed, warm_up = (corpus[n * SOURCES_PER_BATCH : (n + 1) * SOURCES_PER_BATCH] for n in range(batches + 1))
    rows = []
    start = partial(Contender, setup=setup, warm_up=warm_up)
    if {"rollout", "translate"} & {*options.parts}:
        with tempfile.TemporaryDirectory() as converted:
            workloads.convert_for_ctranslate2(setup, converted)
            peer = partial(start, workloads.ctranslate2_search, folder=converted)
            if "rollout" in options.parts:
                rows += raced(rollout_pairs(start, peer, setup.device), timed, rounds)
            if "translate" in options.parts and setup.device == "cpu" and has_fbgemm():
                lines = corpus + read_corpus(data / "test2016.en", data / "test2016.de")
                rows += raced(translation_pairs(start, peer, lines), [lines], rounds)
    if "beam" in options.parts:
        sentences = [example.source for example in read_corpus(data / "train.de")]
        rows += raced(beam_pairs(start, sentences), timed, rounds)
    if "int8-bleu" in options.parts and setup.device == "cpu":
        torch.set_num_threads(setup.threads)
        test = read_corpus(data / "test2016.en", data / "test2016.de")
        bleu = {name: workloads.seqrl_bleu(setup, test, name == "int8") for name in ("fp32", "int8")}
        print(f"BLEU with beam 5: {bleu['fp32']:.2f} in fp32, and {bleu['int8']:.2f} in int8.", file=sys.stderr)
    if "step" in options.parts:
        with tempfile.TemporaryDirectory() as evaluator:
            workloads.save_evaluator(options.encoder, evaluator)
            rows += raced(step_pairs(start, evaluator), timed, rounds)
    if "step-costs" in options.parts:
        rows += raced(step_cost_pairs(start), timed, rounds)
        rows[-1]["growth"] = growth(setup, timed[0][: SOURCES_PER_BATCH // 4])
    if "scoring" in options.parts:
        rows += scoring_rows(setup, options.encoder, corpus, rounds)
    chat = replace(setup, model=options.chat_model, min_tokens=chat_workloads.TOKENS, max_tokens=chat_workloads.TOKENS)
    if "chat" in options.parts:
        size = SOURCES_PER_BATCH // 2
        sources = chat_workloads.long_sources(chat.model, corpus, (batches + 1) * size)
        *long, first = (sources[n * size : (n + 1) * size] for n in range(batches + 1))
        jobs = chat_workloads.transformers_rollout, chat_workloads.seqrl_rollout
        rows += raced({("chat-rollout", "transformers"): [Contender(job, chat, first) for job in jobs]}, long, rounds)
    if "grpo" in options.parts:
        *few, first = (batch[: chat_workloads.SOURCES] for batch in (*timed, warm_up))
        jobs = chat_workloads.trl_step, chat_workloads.seqrl_step
        rows += raced({("grpo", "trl"): [Contender(job, chat, first) for job in jobs]}, few, rounds)
    if options.json:
        print(json.dumps(rows, indent=2))
    else:
        print_tables(rows)


def rollout_pairs(start: partial, ctranslate2: partial, device: str) -> Pairs:
    ours = start(workloads.seqrl_search)
    pairs = {
        ("rollout", "transformers"): (start(workloads.transformers_search), ours),
        ("rollout", "ctranslate2-fp32"): (fastest_ctranslate2(ctranslate2, compute_type="float32"), ours),
    }
    if device == "cuda" or torch.cpu._is_avx512_bf16_supported():
        peer = fastest_ctranslate2(ctranslate2, compute_type="int8")
        pairs["rollout-bf16", "ctranslate2-int8"] = (
            peer,
            start(workloads.seqrl_search, setup=replace(start.keywords["setup"], bf16=True)),
        )
    return pairs


def translation_pairs(start: partial, ctranslate2: partial, lines: list[Example]) -> Pairs:
    """CTranslate2 gets its best backend on a few lines, as the other may take ten times as long, and then its size."""
    backend = fastest_ctranslate2(ctranslate2, compute_type="int8", beam_size=5)
    backend.close()
    peer = fastest([ctranslate2(**backend.settings, batch_size=size) for size in (16, 32, 64)], lines[:256])
    return {("translate-int8", "ctranslate2-int8"): (peer, start(workloads.seqrl_translation))}


def beam_pairs(start: partial, sentences: list[str]) -> Pairs:
    """A peer whose name begins with seqrl shows what a feature costs."""
    beam = partial(start, workloads.seqrl_search, beam_size=5)
    ours = beam()
    return {
        ("beam", "transformers"): (start(workloads.transformers_search, beam_size=5), ours),
        ("beam-repeats", "seqrl-beam"): (ours, beam(no_repeat_ngram_size=3, repetition_penalty=1.2)),
        ("beam-trie", "seqrl-beam"): (ours, start(workloads.seqrl_trie_search, sentences=sentences)),
        ("beam-constrained", "seqrl-greedy"): (beam(beam_size=1), start(workloads.seqrl_constrained_search)),
    }


def step_pairs(start: partial, evaluator: str) -> Pairs:
    steps = workloads.plain_step, workloads.seqrl_step
    return {
        ("step", "plain"): [start(step) for step in steps],
        ("step-evaluator", "plain"): [start(step, evaluator=evaluator) for step in steps],
    }


def step_cost_pairs(start: partial) -> Pairs:
    ours = start(workloads.seqrl_step)
    return {
        ("step-kl", "seqrl-step"): (ours, start(workloads.seqrl_step, kl_weight=0.1)),
        ("step", "seqrl-likelihood"): (start(workloads.seqrl_step, lambda_ratio=0.0), ours),
    }


def scoring_rows(setup: Setup, encoder: str, corpus: list[Example], rounds: int) -> list[dict]:
    with tempfile.TemporaryDirectory() as folder:
        workloads.save_evaluator(encoder, folder)
        jobs = workloads.padded_scoring, workloads.seqrl_scoring
        pair = [Contender(job, setup, corpus[:64], folder=folder) for job in jobs]
        return raced({("scoring", "padded"): pair}, [corpus], rounds)


def raced(pairs: Pairs, timed: Batches, rounds: int) -> list[dict]:
    contenders = list(dict.fromkeys(contender for pair in pairs.values() for contender in pair))
    race(contenders, timed, rounds)
    rows = [row(*names, *pair) for names, pair in pairs.items()]  # before the ceiling's memory counts
    shares = cache(partial(share_of_ceiling, timed=timed))
    for record, (_, ours) in zip(rows, pairs.values(), strict=True):
        if not record["peer"].startswith("seqrl") and "int8" not in record["work"]:
            record |= shares(ours, torch.bfloat16 if "bf16" in record["work"] else torch.float32)
    for contender in contenders:
        contender.close()
    return rows


def fastest_ctranslate2(start: partial, **options: object) -> Contender:
    """CTranslate2 in whichever of its settings is fastest on this machine."""
    settings = [start(mkl=mkl, split_batch=split, **options) for mkl, split in product((False, True), repeat=2)]
    return fastest(settings, start.keywords["warm_up"])


def fastest(contenders: list[Contender], batch: list[Example]) -> Contender:
    """The others are closed."""
    best, *others = sorted(contenders, key=lambda contender: contender.time(batch)[0])
    for contender in others:
        contender.close()
    return best


def race(contenders: list[Contender], timed: Batches, rounds: int) -> None:
    """Take turns at every batch, so that a slow spell of the machine hits all alike."""
    for number in range(rounds):
        print(f"round {number + 1} of {rounds}", file=sys.stderr)
        by_batch = [[contender.time(batch) for contender in contenders] for batch in timed]
        for contender, results in zip(contenders, zip(*by_batch, strict=True), strict=True):
            contender.seconds.append(sum(seconds for seconds, _ in results))
            contender.tokens.append(sum(tokens for _, tokens in results))


def row(work: str, peer_name: str, peer: Contender, ours: Contender) -> dict:
    record: dict = {"work": work, "peer": peer_name, "peer_settings": peer.settings}
    for side, contender in (("peer", peer), ("seqrl", ours)):
        record[f"{side}_seconds"] = median(contender.seconds)
        record[f"{side}_peak_mb"] = contender.peak_megabytes()
        record[f"{side}_tokens"] = round(median(contender.tokens))
    record["ratio_by_round"] = [theirs / own for theirs, own in zip(peer.seconds, ours.seconds, strict=True)]
    return record


def share_of_ceiling(ours: Contender, dtype: torch.dtype, timed: Batches) -> dict:
    return {
        "ceiling_gflops": max(ours.call(product_ceiling, ours.setup.device, dtype) for _ in range(3)) / 1e9,
        "seqrl_gflops": sum(ours.operations(batch) for batch in timed) / median(ours.seconds) / 1e9,
    }


def growth(setup: Setup, batch: list[Example]) -> list[dict]:
    """One step of seqrl's on outputs of a fixed length, and with ten times the samples or the length."""
    records = []
    for samples, length in ((4, 20), (40, 20), (4, 200)):
        fixed = replace(setup, samples=samples, min_tokens=length, max_tokens=length)
        contender = Contender(workloads.seqrl_step, fixed, warm_up=batch[:1])
        seconds, _ = contender.time(batch)
        sizes = {"sources": len(batch), "samples": samples, "length": length}
        records.append(sizes | {"seconds": seconds, "peak_mb": contender.peak_megabytes()})
        contender.close()
    return records


def print_tables(rows: list[dict]) -> None:
    table = [
        {
            "work": row["work"],
            "peer": row["peer"],
            "peer s": row["peer_seconds"],
            "seqrl s": row["seqrl_seconds"],
            "speed-up": row["peer_seconds"] / row["seqrl_seconds"],
            "by round": f"{min(row['ratio_by_round']):.2f} to {max(row['ratio_by_round']):.2f}",
            "peer / seqrl MB": f"{row['peer_peak_mb']} / {row['seqrl_peak_mb']}",
            "peer / seqrl outputs": f"{row['peer_tokens']} / {row['seqrl_tokens']}",
            "of ceiling": (top := row.get("ceiling_gflops"))
            and f"{row['seqrl_gflops'] / top:.0%} of {top:.0f} GFLOP/s",
        }
        for row in rows
    ]
    show = partial(tabulate, headers="keys", tablefmt="github", floatfmt=".2f")
    print(show(table), end="\n\n")
    for row in rows:
        if row["peer"].startswith("ctranslate2"):
            print(f"{row['peer']} was fastest with {row['peer_settings']}.")
        if "growth" in row:
            print(show(row["growth"]))


if __name__ == "__main__":
    main()
