"""Import paths of earlier releases. Programs and configs name them, so they keep working."""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pkgutil import iter_modules
from types import ModuleType
from typing import Any

# Each earlier module, and the modules that hold its names.
MOVED = {
    "adapters": "nn.lora",
    "checkpoints": "runs.checkpoint",
    "cli.checkpoint": "cli.training.resuming",
    "cli.commands": "cli.command_table",
    "cli.compare": "cli.commands.compare",
    "cli.display": "lightning.callbacks.progress cli.training.score_table",
    "cli.errors": "cli.parser_errors",
    "cli.export": "cli.commands.export",
    "cli.init": "cli.commands.init",
    "cli.keeping": "lightning.callbacks.run_record",
    "cli.lightning_options": "cli.training.parser",
    "cli.messages": "cli.terminal",
    "cli.metrics_file": "lightning.csv_logger",
    "cli.models": "cli.translate.models",
    "cli.report": "cli.commands.report",
    "cli.rewards": "cli.commands.rewards",
    "cli.run_folder": "lightning.callbacks.run_folder",
    "cli.sentences": "search.inference.sentences",
    "cli.systems": "analysis.seed_groups",
    "cli.tasks": "cli.training.tasks",
    "cli.training": "cli.training.command",
    "cli.translate": "cli.translate.command",
    "cli.translate_options": "cli.translate.options",
    "comparison": "analysis.significance",
    "data.audio": "data.readers.audio",
    "data.batching": "data.training.batching",
    "data.delimited": "data.readers.delimited",
    "data.format": "data.readers.file_format",
    "data.languages": "data.readers.languages",
    "data.lines": "data.readers.lines",
    "data.split": "data.training.split",
    "data.store": "data.training.store",
    "data.stream": "data.translate_input",
    "data.survey": "data.training.survey",
    "data.tables": "data.readers.tables",
    "data.training_set": "data.training.training_set",
    "documents": "core.documents",
    "exporting": "hf.saving",
    "files": "runs.atomic",
    "hub": "hf.loading",
    "interfaces": "core.translator core.encoded",
    "lightning.alarm": "lightning.callbacks.alarm",
    "lightning.base": "lightning.modules.training",
    "lightning.best_model": "lightning.callbacks.best_model",
    "lightning.corpora": "lightning.data.splits",
    "lightning.data_module": "lightning.data.translation",
    "lightning.decoding": "lightning.callbacks.decoding",
    "lightning.evaluator_data": "lightning.data.evaluator",
    "lightning.evaluator_module": "lightning.modules.evaluator",
    "lightning.last_checkpoint": "lightning.callbacks.last_checkpoint",
    "lightning.module": "lightning.modules.translator",
    "lightning.optimization": "lightning.modules.optimization",
    "lightning.position": "lightning.modules.exact_resume",
    "lightning.pretraining": "lightning.modules.pretraining lightning.data.pretraining",
    "lightning.ranks": "lightning.distributed",
    "lightning.scoring": "lightning.modules.encoder",
    "linear": "nn.linear",
    "models.causal": "models.generic.causal",
    "models.characters": "hf.added_characters",
    "models.generic": "models.generic.seq2seq",
    "models.language_model": "models.wrappers.language_model",
    "models.mixtures": "models.wrappers.mixtures",
    "models.per_pair": "models.wrappers.per_pair",
    "models.running": "models.generic.running",
    "models.tags": "models.wrappers.tags",
    "models.tuned.fixed_stepper": "models.tuned.cuda_stepper",
    "models.tuned.memory": "models.tuned.cross_attention",
    "models.tuned.stepper": "models.tuned.cpu_stepper",
    "models.tuned.tables": "models.tuned.tied_embeddings",
    "prefixes": "core.prefix_tree",
    "report": "analysis.report",
    "report.changes": "analysis.report.changes",
    "report.curves": "analysis.report.curves",
    "report.page": "analysis.report.page",
    "rewards.base": "rewards.reward",
    "rewards.comet": "rewards.neural.comet",
    "rewards.comet_checkpoint": "rewards.neural.comet_checkpoint",
    "rewards.corpus": "rewards.lexical.corpus",
    "rewards.cross_encoder": "rewards.neural.cross_encoder",
    "rewards.embedding": "rewards.neural.embedding",
    "rewards.error_rates": "rewards.lexical.error_rates",
    "rewards.evaluator": "rewards.neural.pair_reward",
    "rewards.frozen": "rewards.neural.frozen_encoder nn.devices",
    "rewards.guarded": "rewards.guards.guarded",
    "rewards.guards": "rewards.guards.cheating rewards.guards.guard rewards.guards.spans",
    "rewards.language": "rewards.guards.language",
    "rewards.matching": "rewards.lexical.matching",
    "rewards.overlap": "rewards.lexical.overlap",
    "rewards.pooling": "rewards.neural.pooling",
    "rewards.sacre": "rewards.lexical.sacre",
    "rewards.terms": "rewards.lexical.terms",
    "runs": "runs.results",
    "scoring": "core.teacher_forcing",
    "search.alignment": "search.inference.alignment",
    "search.batches": "search.inference.batches",
    "search.draws": "search.random_streams",
    "search.pool": "search.finished",
    "search.selection": "search.block_topk",
    "search.simultaneous": "search.inference.simultaneous",
    "search.translate": "search.inference.translations",
    "search.two_phase": "search.inference.two_phase",
    "trainable": "hf.finetuning",
    "vocabulary": "core.vocabulary",
}


def forwarding(old: str) -> Callable[[str], Any]:
    """A module's `__getattr__` that finds the names of the earlier module `old`."""

    def find(name: str) -> Any:
        # Python asks a package for a submodule before it imports it, and must not be led in a circle then.
        submodules = iter_modules(vars(sys.modules[old]).get("__path__", []))
        is_own = name.startswith("__") or any(module.name == name for module in submodules)
        for new in () if is_own else MOVED[old.removeprefix("seqrl.")].split():
            if hasattr(module := import_module(f"seqrl.{new}"), name):
                return getattr(module, name)
        raise AttributeError(f"module {old!r} has no attribute {name!r}")

    return find


class _Finder(MetaPathFinder, Loader):
    """It is asked last, and so only for paths that have no file."""

    def find_spec(self, fullname: str, *_: Any, **__: Any) -> ModuleSpec | None:
        package, _dot, old = fullname.partition(".")
        if package != "seqrl" or old not in MOVED:
            return None
        return ModuleSpec(fullname, self, is_package=any(other.startswith(f"{old}.") for other in MOVED))

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = forwarding(module.__name__)


def install() -> None:
    sys.meta_path.append(_Finder())
