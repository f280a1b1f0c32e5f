"""`seqrl doctor`: checks and times seqrl on this machine, and prints what a bug report needs."""

import platform
import sys
from importlib.metadata import distributions
from importlib.resources import files

import torch
from jsonargparse import Namespace
from tabulate import tabulate

from seqrl import __version__
from seqrl.analysis.doctor import SAMPLES, TOKENS, examine
from seqrl.api.models import TRUST
from seqrl.api.values import as_list
from seqrl.cli.main import new_parser
from seqrl.data import read_corpus
from seqrl.errors import if_memory_runs_out, require
from seqrl.hf.loading import ModelDtype, wants_kernels
from seqrl.models import AutoTranslator
from seqrl.models.settings import Settings
from seqrl.nn.devices import choose_device
from seqrl.nn.internals import has_fbgemm, has_onednn
from seqrl.options import SWITCH

MODEL, PREFIX = "google-t5/t5-small", "translate English to German: "
OF_THE_MODEL = ("source_prefix", "source_lang", "target_lang", "prompt", "trust_remote_code")
LIBRARIES = ("torch", "transformers", "tokenizers", "pytorch-lightning", "jsonargparse", "sacrebleu", "peft")
MOST_SOURCES = 8


def run(words: list[str]) -> None:
    options = _parse(words)
    device = choose_device(options.device, "the device")
    _show(_machine(device))  # first, as a report needs it most when what follows fails
    paths = as_list(options.data) or [str(files("seqrl.data") / "sample/val.tsv")]
    examples = [
        example for example in read_corpus(paths[0], paths[1:] or None) if example.source and example.references
    ]
    require(bool(examples), f"data: {paths[0]} has no source with a reference")
    with if_memory_runs_out("try --dtype bfloat16, or a smaller model of the same family"):
        translator = _load(options).to(device)
        size = sum(parameter.numel() for parameter in translator.parameters())
        path = "seqrl's own implementation" if translator.is_tuned else "the model's forward pass, which is slower"
        kind = f"{type(translator.model).__name__}, {size:,} parameters in {options.dtype}"
        _show({"Model": f"{options.model} ({kind})", "Runs through": path})
        print("\nChecking, for up to two minutes.", flush=True)
        count, findings = examine(translator, list(translator.read(examples[:MOST_SOURCES])))
    rows = []
    for finding in findings:
        times = finding.seconds, finding.plain_seconds, finding.plain_seconds / finding.seconds
        rows.append([finding.work, "ok" if finding.is_right else "WRONG", *times, finding.evidence])
    print(f"The first source is {examples[0].source!r}, and its output {findings[0].first_output!r}.")
    print(f"\n{count} source(s), {SAMPLES} samples of each, and at most {TOKENS} tokens:\n")
    print(tabulate(rows, ["Work", "Check", "seqrl s", "transformers s", "Speed-up", "Evidence"], floatfmt=".2f"))
    if not all(finding.is_right for finding in findings):
        advice = " Until it is mended, train with model.translator.tuned false, and translate with --device cpu."
        sys.exit("\nPlease report all of the above." + advice * translator.is_tuned)
    print("\nseqrl agrees with transformers on this machine and model.")


def _parse(words: list[str]) -> Namespace:
    parser = new_parser("doctor", reads_config=False)
    parser.add_argument("--model", type=str, default=MODEL, help="A hub name, model folder or run folder.")
    parser.add_class_arguments(
        Settings, skip=set(vars(Settings())) - {*OF_THE_MODEL}, as_group=False, instantiate=False
    )
    parser.add_argument("--trust_remote_code", **SWITCH, help=TRUST)
    corpus = "A corpus with references, as one file or [SOURCES, REFERENCES]. By default English and German sentences."
    parser.add_argument("--data", type=str | list[str] | None, help=corpus)
    parser.add_argument("--device", type=str | None, help="By default CUDA or MPS, if there is one.")
    parser.add_argument("--dtype", type=ModelDtype, default="float32", help="The model's precision.")
    return parser.parse_args(words[1:])


def _load(options: Namespace) -> AutoTranslator:
    if options.model == MODEL and options.source_prefix is None:
        options.source_prefix = PREFIX
    settings = {name: options[name] for name in OF_THE_MODEL}
    translator = AutoTranslator(options.model, dtype=options.dtype, protect=False, **settings)
    is_plain = not (translator.hears or translator.layout.keys() & {"wait_k", "tags"})
    require(is_plain, "doctor compares text models with transformers, and takes none with speech, wait_k or tags")
    return translator


def _machine(device: torch.device) -> dict[str, str]:
    installed = {package.name.lower().replace("_", "-"): package.version for package in distributions()}
    features = [
        *([torch.cpu.get_capabilities().get("cpu_name", "")] if hasattr(torch.cpu, "get_capabilities") else []),
        torch.backends.cpu.get_cpu_capability(),
        *["oneDNN"] * has_onednn(torch.float32),
        *["int8"] * has_fbgemm(),
    ]
    described = str(device)
    if device.type == "cuda":
        capability, memory = torch.cuda.get_device_capability(device), torch.cuda.mem_get_info(device)
        described += f" ({torch.cuda.get_device_name(device)}, capability {capability[0]}.{capability[1]}, "
        described += f"CUDA {torch.version.cuda}, {memory[0] / 2**30:.0f} of {memory[1] / 2**30:.0f} GB free)"
    return {
        "seqrl": f"{__version__} on Python {platform.python_version()}, {platform.platform()}",
        "Libraries": ", ".join(f"{name} {installed[name]}" for name in LIBRARIES if name in installed),
        "Hub kernels": "on" if wants_kernels() else "off",
        "CPU": f"{platform.machine()}, {torch.get_num_threads()} thread(s), {', '.join(features)}",
        "Device": described,
    }


def _show(facts: dict[str, str]) -> None:
    for name, fact in facts.items():
        print(f"{name:<14}{fact}", flush=True)
