"""Random messages mix their library's syntax with that of others. What `check` passes, the library must accept."""

import json
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from random import Random

import polib
import pytest

from seqrl.cli import main
from tests.consumers.programs import save, shown
from tests.consumers.test_plurals import PLACEHOLDERS, SIGNS, hostile

SEED, MESSAGES = 0, 60
# One library's placeholder is another's text. A source that its own library rejects is not used.
PIECES = ["open", "the", "file", "Now.", "it's", "40%% off", "<b>new</b>", "`a_b`", "[see](a/b.md)", ":name", "#1"]
PIECES += ["%(name)s", "{name}", "{{name}}", "${name}", "%1", "a & b", "''", "'{x}'", "C:\\tmp", "a@b.org", "\n"]
CHOICE = "{who, select, me {you} other {a friend}}"
LANGUAGES = ["fr", "pl", "ja"]


def random_messages(rng, library):
    (number, name), messages = PLACEHOLDERS[library], {}
    for key in map("k{}".format, range(MESSAGES)):
        pieces = PIECES + [CHOICE] * 4 * (library == "icu")
        before, between, after = (" ".join(["go", *rng.sample(pieces, rng.randint(0, 2))]) for _ in range(3))
        singular, plural = (f"{before} {name} {between} {number} {noun} {after}" for noun in ("cat", "cats"))
        if rng.random() < 0.4:
            messages[key] = f"{before} {name} {after}"
        elif library == "icu":
            messages[key] = f"{after} {{n, plural, one {{{singular}}} other {{{plural}}}}} {before}"
        else:
            messages[key] = singular, plural
    return messages


def damaged(rng, text):
    """As a careless translator or another system might leave it."""
    for _ in range(rng.choice([0, 1, 1, 2])):
        signs = [sign.start() + rng.randint(0, 1) for sign in re.finditer(r"[^\w\s]", text)]
        at, words = rng.choice([*signs, rng.randrange(len(text))]), text.split(" ")
        first, second = (rng.randrange(len(words)) for _ in range(2))
        words[first], words[second] = words[second], words[first]
        text = rng.choice([text[:at] + text[at + 1 :], text[:at] + rng.choice(SIGNS) + text[at:], " ".join(words)])
    return text


def damage(rng, path):
    if path.endswith("json"):
        messages = json.loads(Path(path).read_text())
        Path(path).write_text(json.dumps({key: damaged(rng, text) for key, text in messages.items()}))
        return
    for entry in (file := polib.pofile(path, wrapwidth=0)):
        entry.msgstr = entry.msgstr and damaged(rng, entry.msgstr)
        entry.msgstr_plural = {form: damaged(rng, text) for form, text in entry.msgstr_plural.items()}
    file.save()


def failing(source, output, language):
    """The keys of the messages that `check` does not pass."""
    Path("rules.yaml").write_text("[{rate: 1, guard: Placeholders}, {rate: 1, guard: Markup}]")
    options = f"--source {source} --hypotheses {output} --target_lang {language} --json result.json"
    with suppress(SystemExit):
        main(f"check --requirements rules.yaml {options}".split())
    result = json.loads(Path("result.json").read_text())
    Path("result.json").unlink()
    origins = result["missing"] + [line["origin"] for rule in result["requirements"] for line in rule["failing"]]
    lines = Path(source).read_text().splitlines()
    return {re.search(r'"(k\d+)', lines[int(origin.rpartition(":")[2]) - 1])[1] for origin in origins}


def values_in(texts):
    """Whether a program shows the name and the number, for 21 and for 5."""
    return texts and [("Anne" in text, number in text) for number, text in zip(("5", "21"), texts[-2:], strict=True)]


@pytest.mark.parametrize("library", PLACEHOLDERS)
def test_what_check_passes_its_program_accepts(translate, library):
    rng, language = Random(f"{library} {SEED}"), LANGUAGES[(SEED + list(PLACEHOLDERS).index(library)) % 3]
    source, output = ("en.po", "out.po") if library.endswith("format") else ("en.json", "out.json")
    messages = random_messages(rng, library)
    save(source, library, messages)
    if source.endswith("po"):  # msgfmt checks only what is translated
        for entry in (file := polib.pofile(source, wrapwidth=0)):
            entry.msgstr = "" if entry.msgid_plural else entry.msgid
            entry.msgstr_plural = dict(enumerate([entry.msgid, entry.msgid_plural])) if entry.msgid_plural else {}
        file.save()
    wanted = {key: values_in(texts) for key, texts in shown(source, library, "en", messages).items() if texts}
    save(source, library, {key: messages[key] for key in wanted})

    translate(hostile, f"--input {source} --output {output} --target_lang {language}")
    assert {key: values_in(texts) for key, texts in shown(output, library, language, wanted).items()} == wanted

    translate(str, f"--input {source} --output {output} --target_lang {language} --overwrite")
    assert not failing(source, output, language)
    copy, outcomes = Path(output).read_bytes(), Counter()
    for _ in range(4):
        Path(output).write_bytes(copy)
        damage(rng, output)
        failed, texts = failing(source, output, language), shown(output, library, language, wanted)
        broken = {key for key in wanted if values_in(texts[key]) != wanted[key]}
        assert broken <= failed
        outcomes.update(broken=len(broken), passed=len(wanted) - len(failed))
    assert min(outcomes["broken"], outcomes["passed"]) >= 5  # or the test would prove nothing
