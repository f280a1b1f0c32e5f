"""The parser that turns flags, YAML and Python values into options.

YAML takes `no` for false and `1e-4` for a number, though one may be Norwegian and the other a folder. Only an option's
type can tell, and jsonargparse has no public way to ask it. So some of its functions are replaced while a `Parser` is
at work, and at no other time. No other file uses its private parts.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from inspect import get_annotations
from pathlib import Path
from typing import Any, cast

import yaml
from jsonargparse import ActionYesNo, ArgumentParser, Namespace, _typehints, get_loader, set_dumper, set_loader
from jsonargparse._loaders_dumpers import dump_yaml_kwargs, dumpers, get_yaml_default_loader
from jsonargparse._paths import Path as ConfigPath
from jsonargparse._util import config_load_stack

from seqrl.data.readers.yaml_files import check_yaml, read_yaml
from seqrl.errors import InputError
from seqrl.lazy import import_deferred

PARSER_MODE = "seqrl"
NULLS = ("", "~", "null", "Null", "NULL")
SWITCH: dict[str, Any] = {"action": ActionYesNo, "nargs": "?"}  # a flag that needs no value
_IS_PATCHED = ContextVar("is_patched", default=False)


@dataclass(frozen=True)
class Parsed:
    options: Namespace
    left_out: set[str]  # those of the open options that nobody has given. They have their defaults
    files: list[Path]  # the configs, and the files that stand for an option's value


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
def _patched() -> Iterator[list[Path]]:
    """Gives the files that are read meanwhile. They are UTF-8, where jsonargparse would take the locale's encoding."""
    files: list[Path] = []
    if _IS_PATCHED.get():  # a parser makes further ones for the classes among its options
        yield files
        return
    read_text = ConfigPath.read_text

    def read_utf8(self: ConfigPath) -> str:
        if not Path(self.absolute).is_file():
            return read_text(self)
        files.append(Path(self.absolute))
        return files[-1].read_text("utf-8")

    with ExitStack() as undo:
        undo.callback(_IS_PATCHED.reset, _IS_PATCHED.set(True))
        for owner, name, replacement in (
            (ConfigPath, "read_text", read_utf8),
            (ActionYesNo, "_check_type", lambda _, value: cast(Any, ActionYesNo)._boolean_type(_settled(value))),
            (_typehints, "adapt_typehints", _by_type(_typehints.adapt_typehints)),
            (_typehints, "resolve_class_path_by_name", _with_nearest(_typehints.resolve_class_path_by_name)),
        ):
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, replacement)
        undo.callback(set_dumper, "yaml", dumpers["yaml"])
        set_dumper("yaml", lambda data: yaml.dump(data, Dumper=_Dumper, **cast(dict[str, Any], dump_yaml_kwargs)))
        try:
            yield files
        except _Refusal as refusal:
            raise InputError(str(refusal)) from None
        except UnicodeDecodeError as error:
            raise InputError("config: the file is not UTF-8 text") from error


class Parser(ArgumentParser):
    """A bad option raises an error, and none may be abbreviated."""

    open_options: Collection[str] = ()  # those that the command may choose, if they are left out

    def __init__(self, **settings: Any) -> None:
        set_loader(PARSER_MODE, _load, (yaml.YAMLError,))
        settings.update(exit_on_error=False, allow_abbrev=False, parser_mode=PARSER_MODE)
        super().__init__(**settings)

    parse_args = _patched()(ArgumentParser.parse_args)
    parse_object = _patched()(ArgumentParser.parse_object)
    dump = _patched()(ArgumentParser.dump)

    def add_fields(self, kind: Any, title: str, prefix: str = "", required: Collection[str] = ()) -> None:
        """An option for each field that a dataclass declares with `option`, without those that it inherits."""
        group = self.add_argument_group(title)
        for member in fields(kind):
            if member.name in get_annotations(kind) and (settings := dict(member.metadata)):
                flags = [f"--{prefix}{name}" for name in (member.name, *settings.pop("aliases", ()))]
                form = SWITCH if settings.pop("is_switch", member.type is bool) else {"type": member.type}
                group.add_argument(*flags, required=member.name in required, **form | settings)

    def read(self, words: Sequence[str], values: Sequence[Mapping[str, Any]] = ()) -> Parsed:
        """The words of a command line, and then Python values. An open option counts as left out if it is None."""
        printing = [word for word in words if word.startswith("--print_config")]
        with _patched() as files:
            # A value that equals its default would look left out, so the defaults of the open options come last.
            options = self.get_defaults()
            for name in self.open_options:
                options.pop(name)
            words = [word for word in words if word not in printing]
            options = self.parse_args(words, options, defaults=False, _skip_validation=True)
            for mapping in values:
                options = self.parse_object(dict(mapping), options, defaults=False, _skip_validation=True)
            left_out = {name for name in self.open_options if options.get(name) is None}
            for name in left_out:
                options.pop(name)
            options = self.parse_args(printing, options)
        return Parsed(options, {name for name in left_out if name in options}, files)

    def keep_paths_as_text(self, prefix: str) -> None:
        """jsonargparse would read the files that these options name, as their values."""
        for action in self._actions:
            if action.dest.startswith(prefix):
                vars(action)["_enable_path"] = False


def option(default: Any, help: str, /, **settings: Any) -> Any:
    """A dataclass's field that is an option too. `settings` are `aliases`, `is_switch` or those of `add_argument`."""
    return field(default=default, metadata={"default": default, "help": help, **settings})


def leaves(value: Any, option: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Each value among nested options: its option's name, the list or dictionary that holds it, and its key there."""
    holder: Any = vars(value) if isinstance(value, Namespace) else value
    for key in range(len(holder)) if isinstance(holder, list) else list(holder):
        name = option if isinstance(holder, list) or key == "init_args" else f"{option}.{key}".lstrip(".")
        if isinstance(holder[key], Namespace | dict | list):
            yield from leaves(holder[key], name)
        else:
            yield name, holder, key


def texts_in(value: Any) -> list[tuple[str, str]]:
    """Each string among nested options, after its option's name."""
    return [(option, holder[key]) for option, holder, key in leaves(value) if isinstance(holder[key], str)]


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
    """A YAML file's content, for a `Parser`."""
    read_yaml(path)  # which names the line of a fault
    return yaml.load(path.read_bytes(), _Loader)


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
        if "." not in resolve(base, name):
            import_deferred()
        path = resolve(base, name)
        if "." not in path and not isinstance(base, tuple):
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
