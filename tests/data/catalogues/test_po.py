import re
import shutil
import subprocess
from pathlib import Path
from random import Random

import polib
import pytest

from seqrl.protect import take_out
from seqrl.protect.spans import syntax_of
from tests.data.catalogues.samples import SEEDS, WORDS, fill, opened, phrase, save, sources

TEMPLATE = r"""#, fuzzy
msgid ""
msgstr ""
"Language: \n"
"Content-Type: text/plain; charset=CHARSET\n"
"Plural-Forms: nplurals=INTEGER; plural=EXPRESSION;\n"

#, c-format
msgid "One file\n"
msgid_plural "%d files\n"
msgstr[0] ""
msgstr[1] ""
"""


def compile_with_gettext(path):
    if shutil.which("msgfmt"):
        command = ["msgfmt", "--use-fuzzy", "--check-format", "-o", "out.mo", str(path)]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("seed", SEEDS)
def test_round_trip(seed):
    rng = Random(seed)
    encoding, newline = rng.choice(["UTF-8", "ISO-8859-1"]), rng.choice(["\n", "\r\n"])
    words = [word for word in WORDS if max(word) < "\u0100" or (encoding == "UTF-8" and "\u2028" not in word)]
    file = polib.POFile(wrapwidth=rng.choice([20, 78]))
    file.metadata = {"Content-Type": f"text/plain; charset={encoding}", "Plural-Forms": "nplurals=2; plural=n != 1;"}
    for n in range(12):
        kind, end = rng.choice(["new", "new", "fuzzy", "finished"]), rng.choice(["", "\n", " "])
        old = "" if kind == "new" else phrase(rng, words).replace("{name}", "name") + end  # or it shows a number
        entry = polib.POEntry(msgid=phrase(rng, words) + end, msgctxt=f"c{n}", msgstr=old, obsolete=n == 11)
        entry.flags = ["fuzzy"] * (kind == "fuzzy") + rng.choice([[], ["no-c-format"]])
        entry.tcomment, entry.comment = rng.choice(["", "Ask Jo"]), rng.choice(["", "A button"])
        entry.occurrences, entry.previous_msgid = [("a.c", str(n + 1))], rng.choice([None, "Went"])
        if rng.random() < 0.3:
            entry.msgid_plural, entry.msgstr, entry.msgstr_plural = phrase(rng, words) + end, "", {0: old, 1: old}
        file.append(entry)
    catalogue = opened(save("a.po", str(file), encoding, newline))
    before = polib.pofile("a.po")
    assert catalogue.filled({}) == Path("a.po").read_bytes()
    assert sources(catalogue) == [text for e in before[:11] for text in (e.msgid, e.msgid_plural) if text]

    texts = [phrase(rng, words) for _ in sources(catalogue, "open")]
    path, new = fill(catalogue, texts, ["misses it"]), iter(texts)
    compile_with_gettext(path)
    after = polib.pofile(str(path))
    assert after.metadata == before.metadata
    assert set(re.findall(rb"\r?\n", path.read_bytes())) == {newline.encode()}
    for old, entry in zip(before, after, strict=True):
        if not (old.msgstr or any(old.msgstr_plural.values()) or old.obsolete):
            end = old.msgid[len(old.msgid.rstrip()) :]
            old.flags = old.flags if old.fuzzy else ["fuzzy", *old.flags]
            old.previous_msgid = None
            old.tcomment = f"{old.tcomment}\nseqrl: misses it".strip()
            old.msgstr_plural = {form: next(new) + end for form in old.msgstr_plural}
            old.msgstr = "" if old.msgid_plural else next(new) + end
        assert vars(entry) | {"linenum": 0} == vars(old) | {"linenum": 0}


@pytest.mark.parametrize(
    ("language", "wanted"),
    [("de", ["One", "%d"]), ("nld_Latn", ["One", "%d"]), ("fr", ["%d"] * 2), ("ja", ["%d"]), ("ru_RU", ["%d"] * 3)],
)
def test_a_template_gets_its_languages_plural_forms(language, wanted):
    catalogue = opened(save("a.pot", TEMPLATE), language)
    assert [source.split()[0] for source in sources(catalogue)] == wanted
    assert catalogue.units[0].example.extra["flags"] == "c-format"
    path = fill(catalogue, [f"{word} Ж" for word in wanted])
    compile_with_gettext(path)
    file = polib.pofile(str(path))
    assert list(file[0].msgstr_plural.values()) == [f"{word} Ж\n" for word in wanted]
    assert file.metadata["Plural-Forms"].startswith(f"nplurals={len(wanted)};")
    assert file.metadata["Language"] == language.replace("nld_Latn", "nl")
    assert ("check their endings" in file[0].tcomment) == (language == "ru_RU")


def test_a_finished_plural_form_stays_beside_an_empty_one():
    catalogue = opened(save("a.po", TEMPLATE.replace('msgstr[0] ""', r'msgstr[0] "Eine\n"')), "de")
    assert polib.pofile(str(fill(catalogue, ["%d"])))[0].msgstr_plural == {0: "Eine\n", 1: "%d\n"}


@pytest.mark.parametrize(
    ("singular", "plural", "seen"),
    [
        ("One file in %s", "%d files in %s", ["One file in X1", "22 files in X1", "13 files in X1"]),
        ("%s sent %lu file", "%s sent %lu files", ["X1 sent 1 file", "X1 sent 22 files", "X1 sent 13 files"]),
        ("%s file", "%s files", ["1 file", "22 files", "13 files"]),
        ("File in %s", "Files in %s", ["File in X1", "Files in X1", "Files in X1"]),
    ],
)
def test_a_model_sees_the_count_as_a_numeral(singular, plural, seen):
    text = f'msgid "{singular}"\nmsgid_plural "{plural}"\nmsgstr[0] ""\nmsgstr[1] ""\n'
    examples = [unit.example for unit in opened(save("a.pot", text), "pl").units]
    assert [take_out(e.source, syntax=syntax_of(e.source, e.extra)).text for e in examples] == seen


def test_an_encoding_that_lacks_a_character_gives_way(caplog):
    text = TEMPLATE.replace("CHARSET", "ISO-8859-1") + '\nmsgid "Size"\nmsgstr "Größe"\n'
    file = polib.pofile(str(fill(opened(save("a.po", text, "latin-1"), "de"), ["„Eine“", "%d"])))
    assert (file.encoding, file[0].msgstr_plural[0], file[1].msgstr) == ("UTF-8", "„Eine“\n", "Größe")
    assert "the output is UTF-8" in caplog.text


def test_a_messages_charset_is_not_the_files():
    text = TEMPLATE + '\nmsgid "Content-Type: text/html; charset=koi8-r"\nmsgstr "Größe"\n'
    assert opened(save("a.pot", text), "de").units[-1].target == "Größe"


def test_a_charset_may_stand_on_a_line_of_its_own():
    text = TEMPLATE.replace("charset=CHARSET", '"\n"charset=ISO-8859-1') + '\nmsgid "Size"\nmsgstr "Größe"\n'
    assert opened(save("a.po", text, "latin-1"), "de").units[-1].target == "Größe"


def test_escapes_obsolete_flags_and_a_missing_header():
    text = '#, fuzzy\n#~ msgid "a"\n#~ msgstr "b"\n\nmsgid "\\303\\244\\x21\\a"\nmsgstr "x"\n\nmsgid "b"\nmsgstr ""'
    catalogue = opened(save("a.po", text))
    assert sources(catalogue, "finished") == ["ä!\a"]
    compile_with_gettext(path := fill(catalogue, ["ü"]))
    assert polib.pofile(str(path)).metadata == {"Content-Type": "text/plain; charset=UTF-8"}


def test_a_second_run_replaces_its_own_notes():
    first = fill(opened(save("a.po", '# mine\nmsgid "b"\nmsgstr ""\n')), ["x"], ["old"])
    save(first, first.read_text().replace('"x"', '""'))
    entry = polib.pofile(str(fill(opened(first), ["y"], ["new"])))[0]
    assert (entry.tcomment, entry.flags, entry.msgstr) == ("mine\nseqrl: new", ["fuzzy"], "y")


def test_a_templates_own_plural_rule_gives_way_to_the_targets():
    text = TEMPLATE.replace("INTEGER", "2").replace("EXPRESSION", "(n != 1)")
    assert len(opened(save("a.pot", text), "pl").units) == 3
    assert len(opened(save("b.po", text.replace("Language: ", "Language: pl")), "pl").units) == 2
    assert len(opened(save("c.po", text + '\nmsgid "a"\nmsgstr "b"\n'), "pl").units) == 2 + 1


@pytest.mark.parametrize(
    ("language", "flags", "target", "source"),
    [
        ("fr", "c-format", "Un fichier", "One file"),
        ("fr", "c-format", "%d fichier", "%d file"),
        ("fr", "fuzzy, c-format", "Un fichier", "%d file"),
        ("de", "c-format", "%d Datei", "%d file"),
        ("ru", "c-format", "Один файл", "%d file"),
    ],
)
def test_only_a_person_may_leave_the_number_out_and_only_where_gettext_allows_it(language, flags, target, source):
    text = TEMPLATE.replace("c-format", flags).replace('msgstr[0] ""', f'msgstr[0] "{target}"')
    assert sources(opened(save("a.po", text), language))[0] == f"{source}\n"


@pytest.mark.parametrize(("code", "written"), [("zho_Hant", "zh_TW"), ("sr@latin", "sr@latin")])
def test_a_script_stays_in_the_language(code, written):
    path = fill(opened(save("a.pot", 'msgid "a"\nmsgstr ""\n'), code), ["b"])
    assert polib.pofile(str(path)).metadata["Language"] == written


def test_flags_stand_on_either_kind_of_line():
    text = (
        '#= fuzzy\nmsgid "a"\nmsgstr "b"\n\n#= read-only\nmsgid "c"\nmsgstr ""\n\n#= c-format\nmsgid "d"\nmsgstr ""\n'
    )
    catalogue = opened(save("a.po", text))
    assert [unit.state for unit in catalogue.units] == ["unreviewed", "locked", "open"]
    assert fill(catalogue, ["e"]).read_text().endswith('#= c-format\n#, fuzzy\nmsgid "d"\nmsgstr "e"\n')


def test_a_form_that_the_header_asks_for_is_open_even_without_a_line():
    text = TEMPLATE.replace("INTEGER", "3").replace("EXPRESSION", "n == 1 ? 0 : n < 5 ? 1 : 2")
    catalogue = opened(save("a.po", text.replace('] ""', r'] "%d\n"')))
    assert [unit.state for unit in catalogue.units] == ["finished", "finished", "open"]
