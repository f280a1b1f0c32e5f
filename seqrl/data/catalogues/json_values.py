"""Which of a JSON catalogue's strings are settings, and how its values join those of an earlier translation."""

import re
from collections.abc import Mapping
from typing import Any

KeyPath = tuple[str | int, ...]

_SETTING = re.compile(  # the last word of a key
    r"icon|image|img|logo|colou?r|font|class|css|id|slug|url|uri|href|src|link|path|route|locale|lang|dir|direction|format"
)
_WORDS_OF_KEY = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_CODE = re.compile(
    r"#(?:[0-9a-fA-F]{3,4}){1,2}"  # a colour
    r"|[a-z][a-z0-9]*(?:_[a-z0-9]+)+"  # an identifier
    r"|(?:\.{0,2}/|[a-z]+://)[\w./#?=&%~:-]+"  # a path
    r"|[\w./-]+\.(?:png|jpe?g|gif|svg|webp|ico|css|js|html)"
    r"|(?=.*?([DdMYyHhms])\1)(?:([DdMYyHhmsaAE])\2*+(?:[\s/.,:-]+|\Z)){2,}"  # the pattern of a date
)


def is_setting(keys: KeyPath, text: str) -> bool:
    """Whether a program reads the value, as in "icon": "arrow-left". A label differs, as in "icon": "Icon"."""
    words = [word.lower() for word in _WORDS_OF_KEY.findall(str(keys[-1]))]
    is_token = re.fullmatch(r"[a-z][A-Za-z0-9_:./-]*", text) is not None and text not in (keys[-1], *words)
    is_named = bool(words) and _SETTING.fullmatch(words[-1]) is not None
    is_named = is_named and not (words[-1] in ("link", "image") and text.isalpha())  # as in "link": "here"
    return (is_token and is_named and not text.startswith(words[-1][:3])) or _CODE.fullmatch(text) is not None


def value_at(content: Any, keys: KeyPath) -> Any:
    """None if there is none. A value of another shape on the way counts, since it leaves no room for one."""
    for key in keys:
        if not isinstance(content, list if isinstance(key, int) else dict):
            break
        content = _members(content).get(key)
    return content


def merged(source: Any, earlier: Any, translations: Mapping[KeyPath, str | None], keys: KeyPath = ()) -> Any:
    """The earlier value, with what it lacks of the source's. A message whose translation is None is left out."""
    if keys in translations:
        return translations[keys] or earlier
    if not isinstance(source, dict | list) or not (earlier is None or type(earlier) is type(source)):
        return source if earlier is None else earlier
    members, kept = _members(source), _members(earlier)
    values = kept | {key: merged(part, kept.get(key), translations, (*keys, key)) for key, part in members.items()}
    if isinstance(source, list):
        return list(values.values())
    # A new key follows the one that it follows in the source.
    places, previous = {key: place for place, key in enumerate(kept)}, -1
    for key in members:
        previous = places.setdefault(key, previous)
    order = sorted(values, key=places.__getitem__)
    return {key: values[key] for key in order if values[key] is not None or key in kept or members[key] is None}


def _members(value: Any) -> dict[Any, Any]:
    return dict(enumerate(value)) if isinstance(value, list) else value or {}
