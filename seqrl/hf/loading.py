"""Load Hugging Face files by hub name or folder, with errors that name the cause, and no remote code unless asked."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal
from zipfile import ZipFile

import torch
import transformers
from safetensors import SafetensorError
from transformers.utils import ENV_VARS_TRUE_VALUES, logging

from seqrl.errors import InputError, require
from seqrl.hf.internals import keep_attention_among, optional_file
from seqrl.lazy import without_collector

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

ModelDtype = Literal["float32", "bfloat16"]
SAVED_SETTINGS = "seqrl"  # the key in a saved model's config.json under which it remembers how it is used


@contextmanager
def loading(what: str, name: str) -> Iterator[None]:
    """Turn a failure to load `name` into one line."""
    try:
        with without_collector():  # transformers imports most of itself only now
            yield
    except InputError:
        raise
    except (OSError, ValueError, ImportError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0]
        where = "" if Path(name).exists() else " (not a folder here, so taken as a hub name)"
        raise InputError(f"cannot load the {what} {name!r}{where}: {cause}") from error


@contextmanager
def quietly(warnings: bool = True) -> Iterator[None]:
    """Hide the progress bars that transformers draws for reading and writing weights and, on request, its warnings."""
    was_enabled, verbosity = logging.is_progress_bar_enabled(), logging.get_verbosity()
    logging.disable_progress_bar()
    logging.set_verbosity(verbosity if warnings else logging.ERROR)
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if was_enabled:
            logging.enable_progress_bar()


def load_config(name: str, trust_remote_code: bool = False) -> PreTrainedConfig:
    is_checkpoint = Path(name).suffix == ".ckpt" and Path(name).is_file()
    require(not is_checkpoint, f"{name} is a checkpoint. To make a model of it: seqrl export {name} --output FOLDER")
    with loading("model", name):
        require(
            Path(name).is_file() or optional_file(name, "adapter_config.json") is None,
            f"{name!r} holds only a peft adapter. Merge it into its base first: save the result of "
            "peft.PeftModel.from_pretrained(base, adapter).merge_and_unload() and the tokenizer in a new folder",
        )
        config: PreTrainedConfig = transformers.AutoConfig.from_pretrained(name, trust_remote_code=trust_remote_code)
    _forget_named_kernel(config)
    return config


def load_tokenizer(name: str, trust_remote_code: bool = False) -> PreTrainedTokenizerBase:
    with loading("tokenizer", name):
        try:
            tokenizer: PreTrainedTokenizerBase = transformers.AutoTokenizer.from_pretrained(
                name, trust_remote_code=trust_remote_code
            )
        except TypeError as error:  # what Marian's and M2M100's tokenizers raise without their files
            raise OSError("its files are missing") from error
    # Other tokenizers load without their files, and know special tokens only.
    ordinary_tokens = len(tokenizer) - len(set(tokenizer.all_special_ids))
    require(ordinary_tokens > 1, f"cannot load the tokenizer {name!r}: its files are missing")
    return tokenizer


def load_processor(name: str, trust_remote_code: bool = False) -> Any:
    """A speech model's tokenizer and feature extractor."""
    with loading("processor", name):
        return transformers.AutoProcessor.from_pretrained(name, trust_remote_code=trust_remote_code)


def load_model(
    name: str,
    auto_class: Any,
    config: PreTrainedConfig | None = None,
    *,
    trust_remote_code: bool = False,
    random_weights: bool = False,
    may_be_new: Callable[[PreTrainedModel, str], bool] = lambda model, key: False,
    advice: str = "set random_weights to start anew",
    lists_unused: bool = False,
    dtype: ModelDtype = "float32",
) -> tuple[PreTrainedModel, list[str]]:
    """A model, and the names of the weights that are random, as its checkpoint has none that fit.

    Such a weight is refused, with `advice`, unless it `may_be_new`.
    """
    options = {"dtype": getattr(torch, dtype), "trust_remote_code": trust_remote_code}
    config = load_config(name, trust_remote_code) if config is None else config
    with loading("model", name), quietly(warnings=lists_unused):
        if random_weights:
            return auto_class.from_config(config, **options), []
        model, report = auto_class.from_pretrained(
            name,
            config=config,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
            use_kernels=wants_kernels(),
            **options,
        )
    new = sorted([*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])])
    refused = [key for key in new if not may_be_new(model, key)]
    some = ", ".join(refused[:3]) + " and more" * bool(refused[3:])
    require(not refused, f"{name!r} has no fitting weights for {some} of a {type(model).__name__}: {advice}")
    return model, new


def count_positions(model: PreTrainedModel) -> int | None:
    """The most tokens that an encoder has positions for, if there is such a limit."""
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    if isinstance(table, torch.nn.Embedding) and table.padding_idx is not None:
        return table.num_embeddings - table.padding_idx - 1  # RoBERTa's positions start after the pad id
    positions: int = getattr(model.config, "max_position_embeddings", None) or -1
    return positions if positions > 0 else None


def wants_kernels() -> bool:
    """Whether the user asks for kernels from the hub, which are remote code.

    This is transformers' own switch. When it is not set, transformers would fetch and run them.
    """
    return os.environ.get("USE_HUB_KERNELS", "").upper() in ENV_VARS_TRUE_VALUES


def _forget_named_kernel(config: PreTrainedConfig) -> None:
    """A model's config.json can name a kernel for attention."""
    if not wants_kernels():
        keep_attention_among(config, ("eager", "sdpa", "flex_attention"))


def prepare_kernels(model: PreTrainedModel) -> None:
    """`eval()` picks kernels without a backward pass, and Lightning ends a validation without calling `train()`."""
    if torch.is_grad_enabled() and getattr(model, "use_kernels", False):
        modes = [(module, module.training) for module in model.modules()]
        model.train()
        for module, mode in modes:
            module.training = mode


def is_intact(path: Path) -> bool:
    """Whether a ZIP archive, such as a checkpoint, is whole. torch writes a CRC for each tensor, but reads none."""
    try:
        status = path.stat()
        return _matches_crcs(path.resolve(), status.st_ino, status.st_size, status.st_ctime_ns)
    except Exception:  # what a damaged file raises depends on where the damage is
        return False


@lru_cache
def _matches_crcs(path: Path, *_version: int) -> bool:
    """A command opens its checkpoint several times, and checks each version of the file once."""
    with ZipFile(path) as archive:
        return archive.testzip() is None
