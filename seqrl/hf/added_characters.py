"""Characters that a tokenizer lacks, and adding them to it and to the rows that its model keeps for each token."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
import transformers
from tokenizers import Regex, Tokenizer, normalizers, pre_tokenizers
from tokenizers.pre_tokenizers import WhitespaceSplit
from torch import Tensor, nn

from seqrl.errors import require
from seqrl.hf.anatomy import output_layer
from seqrl.protect.characters import is_normalized_away, plain_forms, unknown_characters

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

ADDED = "seqrl_added_characters"  # the key in tokenizer_config.json
SHOWN = 30  # characters in a message
MIXED_TOKENS = 512
SPREAD = 0.7  # at 1, an untrained token sometimes beats the right one in t5-small and Flan-T5
SPREAD_TOKENS = 50  # as many as that holds for

RowMaker = Callable[[Tensor, int], Tensor]
"""From a table's rows [V, ...] of the known tokens, and a new token's id, to its row."""


def lacking(tokenizer: PreTrainedTokenizerBase, characters: Sequence[str]) -> list[str]:
    """Those that no output can hold: they become <unk>, or something else, as a no-break space becomes a space."""
    unknown = set(unknown_characters(tokenizer, characters))
    return [character for character in characters if character in unknown or is_normalized_away(tokenizer, character)]


def addable(tokenizer: PreTrainedTokenizerBase, characters: Sequence[str]) -> list[str]:
    """Those of the lacking characters that `add_characters` would take. The tokenizer stays as it is."""
    trial = deepcopy(tokenizer)
    _extend(trial, characters)
    refused = set(lacking(trial, characters))
    return [character for character in characters if character not in refused]


def added_to(tokenizer: PreTrainedTokenizerBase) -> list[str]:
    """The characters that `add_characters` has given it, also before it was saved."""
    return list(tokenizer.init_kwargs.get(ADDED, ""))


def add_characters(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, characters: Sequence[str]) -> None:
    """They join the tokenizer's own pieces. Its `add_tokens` would split words at them, and write "Ä pfel"."""
    for character in characters:
        require(len(character) == 1, f"add_tokens takes single characters, not {character!r}")
    _mend(tokenizer)
    if not (missing := lacking(tokenizer, list(dict.fromkeys(characters)))):
        return
    first = max(tokenizer.get_vocab().values()) + 1
    _extend(tokenizer, missing)
    failed = lacking(tokenizer, missing)
    require(not failed, f"add_tokens cannot add {shown(failed)} to a {type(tokenizer).__name__}")
    tokenizer.init_kwargs[ADDED] = "".join(added_to(tokenizer) + missing)
    added = range(first, max(tokenizer.get_vocab().values()) + 1)
    # The luckiest of n random rows scores as the root of log n, and must not win more often among thousands.
    spread = SPREAD * math.sqrt(math.log(SPREAD_TOKENS) / math.log(max(len(added), SPREAD_TOKENS)))
    _add_rows(model, added, partial(_distinct_row, unk=tokenizer.unk_token_id or 0, spread=spread))
    model.register_load_state_dict_pre_hook(_tie_as_stored)


def save_tokenizer(tokenizer: PreTrainedTokenizerBase, folder: Path) -> None:
    """A model's own class of tokenizer builds its normalizer anew when it loads. The general one follows the file."""
    tokenizer.save_pretrained(folder)
    has_languages = hasattr(tokenizer, "set_src_lang_special_tokens")  # which only its own class knows
    if any(map(plain_forms, added_to(tokenizer))) and not has_languages:
        settings = json.loads((path := folder / "tokenizer_config.json").read_bytes())
        settings |= {"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": tokenizer.model_input_names}
        path.write_text(json.dumps(settings, indent=2), encoding="utf-8")


def shown(characters: Sequence[str]) -> str:
    """For messages."""
    names = (character if character.isprintable() else ascii(character)[1:-1] for character in characters[:SHOWN])
    return " ".join(names) + f" and {len(characters) - SHOWN:,} more" * (len(characters) > SHOWN)


def add_missing_mask(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> None:
    """bart-large-cnn has no row for its tokenizer's last token, <mask>, which a text may still hold."""
    rows = len(model.get_input_embeddings().get_parameter("weight"))
    if tokenizer.mask_token_id == rows == tokenizer.vocab_size - 1:
        _add_rows(model, range(rows, rows + 1), lambda known, _: known[tokenizer.unk_token_id])


def _distinct_row(known: Tensor, token: int, unk: int, spread: float) -> Tensor:
    """Halfway from <unk>, which stood in its place, to the unlikely average token, and then in a direction of its own.

    Copies of <unk> would stay alike, since an update moves a weight by about the learning rate and T5's are near 20.
    The direction is the same mix of known tokens in every table, so a model that reads the token can also write it.
    """
    generator = torch.Generator().manual_seed(token)  # alike in every process, and when a run is resumed
    mixed = known[torch.randint(len(known), (2, MIXED_TOKENS), generator=generator)]  # [2, MIXED_TOKENS, ...]
    # As long as a token is far from the average
    direction: Tensor = (mixed[0] - mixed[1]).sum(0) / (2 * MIXED_TOKENS) ** 0.5
    return (known[unk] + mixed.mean((0, 1))) / 2 + spread * direction


def _mend(tokenizer: PreTrainedTokenizerBase) -> None:
    """Undoes two things that transformers' classes do as they load: see `save_tokenizer` and `unknown_characters`."""
    if not hasattr(tokenizer, "backend_tokenizer"):
        return
    backend = tokenizer.backend_tokenizer
    _exempt(backend, [c for c in added_to(tokenizer) if is_normalized_away(tokenizer, c)])
    no_character = backend.encode("\U0010ffff", add_special_tokens=False).ids
    if tokenizer.eos_token_id in no_character and tokenizer.unk_token_id not in no_character:
        settings = json.loads(backend.to_str())
        settings["model"]["unk_id"] = tokenizer.unk_token_id
        backend.model = Tokenizer.from_str(json.dumps(settings)).model


def _extend(tokenizer: PreTrainedTokenizerBase, characters: Sequence[str]) -> None:
    if hasattr(tokenizer, "backend_tokenizer"):
        _exempt(tokenizer.backend_tokenizer, [c for c in characters if is_normalized_away(tokenizer, c)])
        _add_pieces(tokenizer.backend_tokenizer, characters)


def _exempt(backend: Any, characters: Sequence[str]) -> None:
    """They pass the normalizer as private characters, which it leaves alone, and a space among them parts no words."""
    if characters and backend.normalizer:
        private = {character: chr(0xF0000 + ord(character) % 0x20000) for character in characters}
        steps = [normalizers.Replace(character, hidden) for character, hidden in private.items()]
        steps += _steps(backend.normalizer)
        steps += [normalizers.Replace(hidden, character) for character, hidden in private.items()]
        backend.normalizer = normalizers.Sequence(steps)
    if any(map(str.isspace, characters)) and backend.pre_tokenizer:
        at_spaces = pre_tokenizers.Split(Regex(r" |[^\S\p{Zs}]"), "removed")
        backend.pre_tokenizer = pre_tokenizers.Sequence(
            [at_spaces if isinstance(step, WhitespaceSplit) else step for step in _steps(backend.pre_tokenizer)]
        )


def _steps(part: Any) -> list[Any]:
    return list(part) if type(part).__name__ == "Sequence" else [part]


def _add_pieces(backend: Any, characters: Sequence[str]) -> None:
    settings, known = json.loads(backend.to_str()), backend.get_vocab()
    normalized = "".join(map(backend.normalizer.normalize_str, characters) if backend.normalizer else characters)
    inside = settings["model"].get("continuing_subword_prefix") or ""  # WordPiece has "ä", and "##ä" inside a word
    wanted = dict.fromkeys(start + c for start in ("", inside) for c in normalized if c != " ")
    # Added tokens, such as language codes, come first, so that they keep their ids.
    pieces = sorted(known, key=known.get) + [piece for piece in wanted if piece not in known]
    if isinstance(scored := settings["model"]["vocab"], list):
        rarest = min(score for _, score in scored)
        scored += [[piece, rarest] for piece in pieces[len(scored) :]]
    else:
        last = max(known.values())
        settings["model"]["vocab"] = known | {piece: last + 1 + n for n, piece in enumerate(pieces[len(known) :])}
    backend.model = Tokenizer.from_str(json.dumps(settings)).model


def _add_rows(model: PreTrainedModel, tokens: range, make_row: RowMaker) -> None:
    """Give the tokens their rows in every embedding, output layer and bias.

    The tables grow in place, so each stays tied or untied. `resize_token_embeddings` would overwrite Flan-T5's output
    layer with its embeddings, and refuses a model of two parts, such as bert2bert.
    """
    tables = _tables(model)
    for config in _vocabulary_configs(model.config):
        config.vocab_size = max(config.vocab_size, tokens.stop)
    for table, axis in tables:
        rows = table.data.movedim(axis, 0)
        if len(rows) < tokens.stop:
            more = rows.new_zeros(tokens.stop - len(rows), *rows.shape[1:])
            table.data = torch.cat([table.data, more.movedim(0, axis)], dim=axis)
            rows = table.data.movedim(axis, 0)
        for token in tokens:
            rows[token] = make_row(rows[: tokens.start], token)
    _update_sizes(model, {id(table) for table, _ in tables})


def _tie_as_stored(model: PreTrainedModel, weights: Mapping[str, Tensor], prefix: str, *_: Any) -> None:
    """Runs before weights are loaded. Release 0.1 tied a T5's output layer when it grew, and its optimizer is so."""
    head, table = output_layer(model), model.get_input_embeddings().get_parameter("weight")
    names = {id(parameter): prefix + name for name, parameter in model.named_parameters()}
    stored = [weights.get(names[id(parameter)]) for parameter in (head.weight, table)]
    if stored[0] is not None and stored[1] is not None and stored[0].is_set_to(stored[1]):
        head.weight = table


def _tables(model: PreTrainedModel) -> list[tuple[Tensor, int]]:
    """Each weight that is larger in a model with one more token, and the axis along which it is."""
    larger = deepcopy(model.config)
    for config in _vocabulary_configs(larger):
        config.vocab_size += 1
    with torch.device("meta"):
        shapes = {name: weight.shape for name, weight in type(model)(larger).state_dict().items()}
    growing = {
        id(weight): (weight, axis)
        for name, weight in model.state_dict(keep_vars=True).items()
        for axis, size in enumerate(shapes.get(name, ()))
        if size == weight.size(axis) + 1
    }
    return list(growing.values())


def _vocabulary_configs(config: PreTrainedConfig) -> Iterator[Any]:
    if "vocab_size" in vars(config):
        yield config
    for part in filter(None, (getattr(config, key) for key in config.sub_configs)):
        yield from _vocabulary_configs(part)


def _update_sizes(model: nn.Module, tables: set[int]) -> None:
    """Modules remember their sizes, and some models shape their loss by them."""
    for module in model.modules():
        if isinstance(module, transformers.PreTrainedModel) and "vocab_size" in vars(module):
            vars(module)["vocab_size"] = getattr(module.config, "vocab_size", module.vocab_size)
        elif isinstance(module, nn.Embedding) and id(module.weight) in tables:
            module.num_embeddings = len(module.weight)
        elif isinstance(module, nn.Linear) and id(module.weight) in tables:
            module.out_features = len(module.weight)
