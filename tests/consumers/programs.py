"""The programs that load a catalogue. Each gives the texts of a message for the counts, or None if it rejects it."""

import ctypes
import gettext
import json
import re
import subprocess
from contextlib import suppress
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
    compile = ["msgfmt", "--use-fuzzy", "--check-format", "--check-header", "--output-file", "out.mo"]
    errors = subprocess.run([*compile, path], capture_output=True, text=True).stderr
    lines = re.findall(rf"^{path}:(\d+): (?!warning)", errors, re.MULTILINE)
    rejected = {[None, *(e.msgctxt for e in entries if e.linenum <= int(line))][-1] for line in lines}
    assert None not in rejected, errors
    results = dict.fromkeys(entry.msgctxt for entry in entries)
    if rejected:  # or no entry could be loaded
        entries[:] = [entry for entry in entries if entry.msgctxt not in rejected]
        entries.save("accepted.po")
        subprocess.run([*compile, "accepted.po"], check=True, capture_output=True)
    with Path("out.mo").open("rb") as file:
        catalogue = gettext.GNUTranslations(file)

    def texts(entry):
        for n in COUNTS:
            if entry.msgid_plural:
                yield FORMATS[flag](catalogue.npgettext(entry.msgctxt, entry.msgid, entry.msgid_plural, n), n)
            else:
                yield FORMATS[flag](catalogue.pgettext(entry.msgctxt, entry.msgid), n)

    for entry in entries:
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            results[entry.msgctxt] = list(texts(entry))
    return results


def _printf(text, n):
    """C's own. Any other directives than those of the name and the number, in this order, would crash the tests."""
    directives = sorted(re.findall(r"%(\d\$|)(.?)", text.replace("%%", ""), re.DOTALL), key=lambda pair: pair[0])
    if [place + kind for place, kind in directives] not in ([], ["s"], ["d"], ["s", "d"], ["1$s"], ["1$s", "2$d"]):
        raise ValueError(text)
    arguments = [VALUES["name"].encode() if kind == "s" else n for _, kind in directives]
    ctypes.CDLL(None).snprintf(buffer := ctypes.create_string_buffer(4096), len(buffer), text.encode(), *arguments)
    return buffer.value.decode()


FORMATS = {
    "c-format": _printf,
    "python-format": lambda text, n: text % {"n": n, **VALUES},
    "python-brace-format": lambda text, n: text.format(n=n, **VALUES),
}
