"""How YAML in a config or a flag becomes the values of options.

YAML takes `no` for false and `1e-4` for a number, though one may be Norwegian and the other a folder. Only an option's
type can tell, and jsonargparse has no public way to ask it, so importing this module wraps three of its functions. They
change nothing for parsers whose mode is not `PARSER_MODE`. No other file uses its private parts.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, cast

import yaml
from jsonargparse import ActionYesNo, ArgumentParser, Namespace, _typehints, get_loader, set_dumper, set_loader
from jsonargparse._common import load_value_mode, parent_parser
from jsonargparse._loaders_dumpers import dump_yaml_kwargs, get_yaml_default_loader
from jsonargparse._paths import Path as ConfigPath
from jsonargparse._util import config_load_stack

from seqrl.data.readers.yaml_files import check_yaml, read_yaml
from seqrl.errors import InputError

PARSER_MODE = "seqrl"
NULLS = ("", "~", "null", "Null", "NULL")


@dataclass(frozen=True)
class _Unquoted:
    """A boolean or a number, unless its option takes only text."""

    value: bool | int | float
    text: str

    def __repr__(self) -> str:
        return self.text


class _Refusal(BaseException):
    """It is no Exception, since jsonargparse would catch that and try the YAML as a file's or a class's name."""


@contextmanager
def reading_configs() -> Iterator[list[Path]]:
    """Config files are UTF-8, where jsonargparse would take the locale's encoding. Gives the files that are read."""
    read_text, files = ConfigPath.read_text, []

    def read_utf8(self: ConfigPath) -> str:
        if not Path(self.absolute).is_file():
            return read_text(self)
        files.append(Path(self.absolute))
        return files[-1].read_text("utf-8")

    ConfigPath.read_text = read_utf8  # type: ignore[method-assign]
    try:
        yield files
    except _Refusal as refusal:
        raise InputError(str(refusal)) from None
    except UnicodeDecodeError as error:
        raise InputError("config: the file is not UTF-8 text") from error
    finally:
        ConfigPath.read_text = read_text  # type: ignore[method-assign]


class _Loader(get_yaml_default_loader()):  # type: ignore[misc]
    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        value = super().construct_object(node, deep)
        return _Unquoted(value, node.value) if isinstance(value, int | float) else value

    def construct_mapping(self, node: yaml.Node, deep: bool = False) -> dict[Any, Any]:
        return {_key(key): value for key, value in super().construct_mapping(node, deep).items()}


class _Dumper(yaml.SafeDumper):
    """Quotes the text that this loader, or plain PyYAML, would take for something else."""

    def represent_data(self, data: Any) -> yaml.Node:
        if isinstance(data, str) and _Loader("").resolve(yaml.ScalarNode, data, (True, False)).endswith("float"):
            return self.represent_scalar(self.DEFAULT_SCALAR_TAG, data, style="'")
        return super().represent_data(data.value if isinstance(data, _Unquoted) else data)


def _key(key: Any) -> Any:
    if not isinstance(key, _Unquoted):
        return key
    return key.text if isinstance(key.value, bool) else key.value


def _load(text: str, path: str = "") -> Any:
    """jsonargparse tries this on every text, such as a prompt, which need not be good YAML."""
    try:
        check_yaml(text, _file_with(text, path) or f"{text[:60]!r}")
    except InputError as error:
        if _file_with(text, path) or text.lstrip().startswith(("[", "{")):
            raise _Refusal(error) from None
        raise yaml.YAMLError(error) from error
    value = get_loader("yaml")(text)  # it knows that `{source}` is text
    if value is None and text.strip() not in NULLS:  # no comment, but a name such as #1
        return text
    return yaml.load(text, _Loader) if isinstance(value, dict | list) else value


def read_options(path: Path) -> Any:
    """A YAML file's content, for a parser in `PARSER_MODE`."""
    read_yaml(path)  # which names the line of a fault
    return yaml.load(path.read_bytes(), _Loader)


def keep_paths_as_text(parser: ArgumentParser, prefix: str) -> None:
    """jsonargparse would read the files that these options name, as their values."""
    for action in parser._actions:
        if action.dest.startswith(prefix):
            vars(action)["_enable_path"] = False


def reword_help(parser: ArgumentParser, helps: Mapping[str, str]) -> None:
    """For options that a library has added to a parser or its commands, by their names."""
    for action in parser._actions:
        action.help = helps.get(action.dest, action.help)
        for command in action.choices.values() if isinstance(action.choices, dict) else ():
            reword_help(command, helps)


def _file_with(text: str, path: str) -> str | None:
    """The config file whose whole content this is. jsonargparse gives a path only for those of --config."""
    for absolute, given in config_load_stack.get()[-1:]:
        if path or (Path(absolute).is_file() and Path(absolute).read_text("utf-8", "replace") == text):
            return given
    return None


def _by_type(adapt: Callable[..., Any]) -> Callable[..., Any]:
    def adapt_unquoted(value: Any, typehint: Any, **options: Any) -> Any:
        if not isinstance(value, _Unquoted):
            return _settled(adapt(value, typehint, **options))
        options["orig_val"] = None  # or a whole list's text would pass for this one item
        try:
            return adapt(value.value, typehint, **options)
        except ValueError:
            with suppress(ValueError):
                return adapt(value.text, typehint, **options)
            raise

    return adapt_unquoted


def _with_nearest(resolve: Callable[[Any, str], str]) -> Callable[..., str]:
    def resolve_or_suggest(base: Any, name: str) -> str:
        path = resolve(base, name)
        mode = load_value_mode.get() or getattr(parent_parser.get(), "parser_mode", None)
        if "." not in path and not isinstance(base, tuple) and mode == PARSER_MODE:
            names = [known.rpartition(".")[2] for known in _typehints.get_all_subclass_paths(base)]
            by_lower_case = {known.lower(): known for known in names}
            for nearest in get_close_matches(name.lower().replace("_", ""), by_lower_case, n=1):
                raise ValueError(f"there is no class {name!r}. Did you mean {by_lower_case[nearest]}?")
        return path

    return resolve_or_suggest


def _settled(value: Any) -> Any:
    """What has met no type, as inside a `dict[str, Any]`, is what YAML says."""
    if isinstance(value, _Unquoted):
        return value.value
    if isinstance(value, Namespace):
        _settled(vars(value))
    elif type(value) in (dict, list):
        for place in value if isinstance(value, dict) else range(len(value)):
            value[place] = _settled(value[place])
    return value


set_loader(PARSER_MODE, _load, (yaml.YAMLError,))
set_dumper("yaml", lambda data: yaml.dump(data, Dumper=_Dumper, **cast(dict[str, Any], dump_yaml_kwargs)))
_typehints.adapt_typehints = _by_type(_typehints.adapt_typehints)
_typehints.resolve_class_path_by_name = _with_nearest(_typehints.resolve_class_path_by_name)
ActionYesNo._check_type = lambda self, value: ActionYesNo._boolean_type(_settled(value))  # type: ignore[method-assign,no-untyped-call]
