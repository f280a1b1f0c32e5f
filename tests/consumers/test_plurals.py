"""Filled files give the right text in the programs that load them. The translations are model-written."""

import gettext
import re
import subprocess
from pathlib import Path
from random import Random

import polib
import pytest

from seqrl.data.catalogues.po import plural_forms
from tests.consumers.programs import COUNTS, save, shown

PLACEHOLDERS = {  # of the number and the name
    "c-format": ("%d", "%s"),
    "python-format": ("%(n)d", "%(name)s"),
    "python-brace-format": ("{n}", "{name}"),
    "icu": ("#", "{name}"),
    "i18next": ("{{count}}", "{{name}}"),
    "vue": ("{n}", "{name}"),
}
PHRASES = {
    "fr": {
        "You have one message": "Vous avez un message",
        r"You have (\S+) message": r"Vous avez \1 message",
        r"(\S+) sent (\S+) file(s?)": r"Envoi d'\1 : \2 fichier\3",
    },
    "pl": {
        "You have one message": "Masz jedną wiadomość",
        r"You have (\S+) messages": r"Wiadomości: \1",
        r"(\S+) sent ([2-9]?[2-4]) files": r"\2 pliki od \1",  # as a model does, it goes by the numeral that it sees
        r"(\S+) sent (\S+) files": r"\2 plików od \1",
        r"(\S+) sent (\S+) file": r"\1 wysyła \2 plik",
    },
    "ja": {r"You have (\S+) messages": r"新着 \1 件", r"(\S+) sent (\S+) files": r"ファイル \2 件 を \1 が送信"},
}
WANTED = {
    "fr": {
        "mail": [f"Vous avez {n} message{'s' * (n > 1)}" for n in COUNTS],
        "sent": [f"Envoi d'Anne : {n} fichier{'s' * (n > 1)}" for n in COUNTS],
    },
    "pl": {
        "mail": ["Masz jedną wiadomość" if n == 1 else f"Wiadomości: {n}" for n in COUNTS],
        "sent": ["0 plików od Anne", "Anne wysyła 1 plik", "2 pliki od Anne", "5 plików od Anne", "21 plików od Anne"],
    },
    "ja": {"mail": [f"新着 {n} 件" for n in COUNTS], "sent": [f"ファイル {n} 件 を Anne が送信" for n in COUNTS]},
}
SIGNS = ["'", "l'", '"', "{", "}", "%", "%s", "#", "|", "@", "<", "\\", "{{", "$t("]


def hostile(text):
    """Reverses the words, drops or repeats them, and adds stray signs. Two words of its own keep an output whole."""
    rng = Random(text)
    words = [word for word in reversed(text.split()) for _ in range(rng.choice([0, 0, 1, 2]))]
    return " ".join(rng.choice(["", rng.choice(SIGNS)]) + word for word in [*words, "mot", "mot"])


def filled(translate, script, library, language):
    number, name = PLACEHOLDERS[library]
    messages = {
        "mail": ("You have one message", f"You have {number} messages"),
        "sent": (f"{name} sent {number} file", f"{name} sent {number} files"),
    }
    if library == "icu":
        messages = {key: "{{n, plural, one {{{}}} other {{{}}}}}".format(*forms) for key, forms in messages.items()}
    source, output = ("en.pot", "out.po") if library.endswith("format") else ("en.json", "out.json")
    save(source, library, messages)
    translate(script, f"--input {source} --output {output} --target_lang {language}")
    return shown(output, library, language, messages), f"--source {source} --hypotheses {output}"


@pytest.mark.parametrize("language", PHRASES)
@pytest.mark.parametrize("library", PLACEHOLDERS)
def test_each_count_gets_the_right_text(translate, seqrl, library, language):
    def script(text):
        for phrase, translation in PHRASES[language].items():
            text = re.sub(phrase, translation, text)
        return text

    texts, files = filled(translate, script, library, language)
    wanted = {key: list(forms) for key, forms in WANTED[language].items()}
    if (library, language) == ("vue", "fr"):  # it has a form for 0, so the next serves 1 alone
        wanted["mail"][1] = "Vous avez un message"
    assert {key: forms and [form.replace("\u2019", "'") for form in forms] for key, forms in texts.items()} == wanted
    Path("rules.yaml").write_text("- {rate: 1, guard: Placeholders}")
    seqrl(f"check --requirements rules.yaml {files} --target_lang {language}")


@pytest.mark.parametrize("language", PHRASES)
@pytest.mark.parametrize("library", PLACEHOLDERS)
def test_a_hostile_model_loses_no_number_and_no_name(translate, library, language):
    texts, _ = filled(translate, hostile, library, language)
    assert None not in texts.values()
    for n, mail, sent in zip(COUNTS, texts["mail"], texts["sent"], strict=True):
        assert all("mot" in text for text in (mail, sent))
        assert (re.findall(r"(?<![X\d])\d+", sent), sent.count("Anne")) == ([str(n)], 1)
        assert re.findall(r"(?<![X\d])\d+", mail) == [str(n)] or (n == 1 and not re.search(r"\d", mail))


def test_a_templates_plural_rule_is_that_of_msginit():
    def forms(header):
        count, rule = re.match(r"nplurals=(\d); plural=(.*);", header).groups()
        return count, list(map(gettext.c2py(rule), [*range(200), 1_000_000]))

    Path("a.pot").write_text('msgid ""\nmsgstr "Content-Type: text/plain; charset=UTF-8\\n"\n')
    codes = "ja vi ko de nl sv es pt pt_BR it bg el fi he hu tr fr lv ga ro lt ru uk sr hr cs sk pl sl"
    for code in codes.split():
        command = ["msginit", "--no-translator", "--locale", code, "--input", "a.pot", "--output-file", "a.po"]
        subprocess.run(command, check=True, capture_output=True)
        assert forms(plural_forms(code)) == forms(polib.pofile("a.po").metadata["Plural-Forms"]), code
