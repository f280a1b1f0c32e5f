"""The programs that load a catalogue. Each gives the texts of a message for the counts, or None if it rejects it."""

import ctypes
import gettext
import json
import re
import subprocess
from pathlib import Path

import polib

HERE = Path(__file__).parent
COUNTS = [0, 1, 2, 5, 21]
VALUES = {"name": "Anne", "who": "me"}


def save(path, library, messages):
    """For gettext, `library` is the entries' flag. A plural is a pair of messages."""
    if path.endswith("json"):
        content = {}
        for key, message in messages.items():
            if isinstance(message, tuple) and library == "i18next":
                content |= {f"{key}_one": message[0], f"{key}_other": message[1]}
            else:
                content[key] = " | ".join(message) if isinstance(message, tuple) else message
        Path(path).write_text(json.dumps(content, indent=1))
        return
    file = polib.POFile(wrapwidth=0)
    file.metadata = {"Content-Type": "text/plain; charset=UTF-8", "Plural-Forms": "nplurals=2; plural=n != 1;"}
    for key, message in messages.items():
        file.append(entry := polib.POEntry(msgctxt=key, msgid=message, flags=[library]))
        if isinstance(message, tuple):
            (entry.msgid, entry.msgid_plural), entry.msgstr_plural = message, {0: "", 1: ""}
    file.save(path)


def shown(path, library, language, keys):
    if not path.endswith("json"):
        return _by_gettext(path, library)
    job = {"library": library, "language": language, "keys": list(keys), "counts": COUNTS, "values": VALUES}
    job["messages"] = json.loads(Path(path).read_text())
    subprocess.run(["node", HERE / "show.mjs", "shown.json"], input=json.dumps(job).encode(), check=True)
    return json.loads(Path("shown.json").read_text())


def _by_gettext(path, flag):
    entries = polib.pofile(path)
    compile = ["msgfmt", "--use-fuzzy", "--output-file", "out.mo", path]
    errors = subprocess.run([*compile, "--check-format", "--check-header"], capture_output=True, text=True).stderr
    lines = re.findall(rf"^{path}:(\d+): (?!warning)", errors, re.MULTILINE)
    rejected = {[None, *(e.msgctxt for e in entries if e.linenum <= int(line))][-1] for line in lines}
    assert None not in rejected, errors
    subprocess.run(compile, check=True)
    with Path("out.mo").open("rb") as file:
        catalogue = gettext.GNUTranslations(file)

    def texts(entry):
        for n in COUNTS:
            if entry.msgid_plural:
                yield FORMATS[flag](catalogue.npgettext(entry.msgctxt, entry.msgid, entry.msgid_plural, n), n)
            else:
                yield FORMATS[flag](catalogue.pgettext(entry.msgctxt, entry.msgid), n)

    results = dict.fromkeys(entry.msgctxt for entry in entries)
    for entry in entries:
        try:
            results[entry.msgctxt] = None if entry.msgctxt in rejected else list(texts(entry))
        except (ValueError, LookupError, TypeError, AttributeError):
            continue
    return results


def _printf(text, n):
    """C's own, for a text that msgfmt has passed. Its arguments are the name, if it has one, and the number."""
    arguments = [VALUES["name"].encode()] * bool(re.search(r"%(\d\$)?s", text.replace("%%", ""))) + [n]
    ctypes.CDLL(None).snprintf(buffer := ctypes.create_string_buffer(4096), len(buffer), text.encode(), *arguments)
    return buffer.value.decode()


FORMATS = {
    "c-format": _printf,
    "python-format": lambda text, n: text % {"n": n, **VALUES},
    "python-brace-format": lambda text, n: text.format(n=n, **VALUES),
}
