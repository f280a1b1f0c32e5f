"""Translation memories as tools write them."""

import tracemalloc
from pathlib import Path

import pytest

from seqrl.data import Corpus, FileFormat
from seqrl.errors import InputError
from tests.data.catalogues.samples import fill, opened
from tests.data.test_corpus import read_pairs, write  # noqa: F401
from tests.data.test_formats import EN_DE, as_tmx

# ruff: noqa: F811


def with_variant(code, text):
    extra = f'<tuv xml:lang="{code}"><seg>{text}</seg></tuv></tu>'
    return as_tmx({"en": "Yes", "de": "Ja", "fr": "Oui"}).replace("</tu>", extra)


def test_two_texts_in_a_language_matter_only_if_it_is_read(write):
    assert read_pairs(write("a.tmx", with_variant("fr", "Si")), columns=EN_DE) == [("Yes", ["Ja"])]
    assert read_pairs(write("a.tmx", with_variant("de", "Doch")), columns=EN_DE) == [("Yes", ["Ja", "Doch"])]
    with pytest.raises(InputError, match=r"a\.tmx:2: the unit has two texts in the source's language"):
        read_pairs(write("a.tmx", with_variant("en", "Aye")), columns=EN_DE)


def test_a_machines_drafts_are_left_out_until_a_person_has_changed_them(write, caplog):
    text = as_tmx({"en": "Yes", "de": "Ja"}, {"en": "No", "de": "Nein"}).replace(
        'lang="de"', 'lang="de" creationid="MT!"'
    )
    changed = text.replace('"MT!"', '"MT!" changeid="anna"', 1)
    assert read_pairs(write("a.tmx", changed), columns=EN_DE) == [("Yes", ["Ja"])]
    assert "Leaving out 1 of 2 rows of a.tmx" in caplog.text
    with pytest.raises(InputError, match=r"Every translation in a\.tmx is a machine's draft"):
        read_pairs(write("a.tmx", text), columns=EN_DE)


@pytest.mark.parametrize(
    ("declared", "saved", "option"),
    [
        ("utf-16", "utf-8", "utf-8"),
        ("utf-16", "utf-8-sig", "utf-8"),
        ("iso-8859-1", "utf-8", "utf8"),
        ("iso-8859-1", "utf-8-sig", "utf8"),
        ("iso-8859-1", "utf-8-sig", "utf-8"),
        ("utf-8", "cp1252", "cp1252"),
        ("utf-8", "utf-16", "utf-16"),
        ("utf-8", "utf-16", "utf-8"),
        ("utf-16", "mac_roman", "mac_roman"),
        ("windows-1252", "cp1252", "utf-8"),
        ("utf-16", "utf-16", "utf-8"),
        ("utf-16", "utf-16-le", "utf-16-le"),
        (None, "utf-16", "utf-8"),
    ],
)
@pytest.mark.parametrize("comment", ["", "licence " * 500], ids=["bare", "long preamble"])
def test_the_declared_encoding_counts_unless_it_is_stale(write, declared, saved, option, comment):
    text = f'<?xml version="1.0" encoding="{declared}"?>' * bool(declared) + f"<!--{comment}-->"
    text += as_tmx({"en": "Door", "de": "Tür"})
    assert read_pairs(write("a.tmx", text.encode(saved)), encoding=option) == [("Door", ["Tür"])]


@pytest.mark.parametrize("option", ["utf-8", "ascii"])
def test_bytes_in_another_encoding_are_refused(write, option):
    with pytest.raises(InputError, match=r"a\.tmx:2: .* set encoding"):
        read_pairs(write("a.tmx", as_tmx({"en": "Door", "de": "Tür"}).encode("cp1252")), encoding=option)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_control_characters_cost_no_unit_and_are_reported_once(write, caplog, encoding):
    written = ["Rad&#x1F;weg", "车&#x001f;道", "E&#30;Rad", "ein&#xb;Rad", "&amp;#x1F;&#9;&#x20;&#252;ğ"]
    path = write("a.tmx", ("\ufeff" + as_tmx(*({"en": "a", "de": text} for text in written))).encode(encoding))
    assert [de for _, [de] in read_pairs(path)] == ["Radweg", "车道", "E-Rad", "ein Rad", "&#x1F;\t üğ"]
    assert caplog.text.count("a.tmx has control characters that XML forbids, such as U+001F") == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_bare_control_characters(write, encoding):
    text = as_tmx({"en": "a\x02bike", "de": "<![CDATA[Rad\x1fweg]]>"})
    assert read_pairs(write("a.tmx", text.encode(encoding))) == [("a bike", ["Radweg"])]


@pytest.mark.parametrize(
    ("segment", "text"),
    [
        ('<bpt i="7">&lt;b&gt;</bpt>Save<ept i="7">&lt;/b&gt;</ept> R&amp;D', '<bpt id="1">Save</bpt> R&amp;D'),
        ('Line one<ph type="lb"/>line two', 'Line one<ph id="1"/>line two'),
        ("one\n<hi>two\nthree</hi>\n", 'one\n<hi id="1">two\nthree</hi>\n'),
        ("R&amp;D &lt;b> Rad&#x1F;weg", "R&D <b> Radweg"),
    ],
)
def test_training_and_filling_read_the_same_text(write, segment, text):
    path = write("a.tmx", as_tmx(*[{"en": segment, "de": segment}] * 3))
    assert read_pairs(path) == [(text, [text])] * 3
    catalogue = opened(path)
    assert [(unit.example.source, unit.target) for unit in catalogue.units] == [(text, text)] * 3
    assert catalogue.filled({}) == Path(path).read_bytes()


def test_a_unit_may_name_the_machine_for_its_variants(write):
    text = as_tmx({"en": "Yes", "de": "Ja"}, {"en": "No", "de": "Nein"}).replace("<tu>", '<tu creationid="MT!">')
    path = write("a.tmx", text.replace('lang="de"', 'lang="de" changeid="anna"', 1))
    assert read_pairs(path) == [("Yes", ["Ja"])]
    assert [unit.state for unit in opened(path).units] == ["finished", "unreviewed"]


def test_another_script_is_another_language(write):
    catalogue = opened(write("a.tmx", as_tmx({"en": "Open.", "zh-CN": "开门。"})), "zho_Hant")
    assert '<tuv xml:lang="zh-Hant" creationid="MT!"><seg>開門。' in fill(catalogue, ["開門。"]).read_text()


def test_a_corpus_is_not_held_in_memory(write):
    def peak(count):
        path = write("a.tmx", as_tmx(*[{"en": "a " * 200, "de": "b " * 200}] * count))
        tracemalloc.start()
        assert sum(1 for _ in Corpus(path).stream(FileFormat())) == count
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(100) * 2 > peak(1000)
