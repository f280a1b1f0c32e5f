"""Translation memories as tools write them."""

import pytest

from seqrl.data.readers.tmx import BLOCK
from seqrl.errors import InputError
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
        ("utf-16", "utf-16-le", "utf-8"),
        ("utf-16", "utf-16-be", "utf-8"),
        (None, "utf-16", "utf-8"),
    ],
)
@pytest.mark.parametrize("comment", ["", "licence " * 500], ids=["bare", "long preamble"])
def test_the_declared_encoding_counts_unless_it_is_stale(write, declared, saved, option, comment):
    text = f'<?xml version="1.0" encoding="{declared}"?>' * bool(declared) + f"<!--{comment}-->"
    text += as_tmx({"en": "Door", "de": "Tür"})
    assert read_pairs(write("a.tmx", text.encode(saved)), encoding=option) == [("Door", ["Tür"])]


def test_a_declaration_that_may_be_stale_is_named(write, caplog):
    read_pairs(write("a.tmx", '<?xml version="1.0" encoding="iso-8859-1"?>' + as_tmx({"en": "Door", "de": "Tür"})))
    assert "a.tmx is read as iso-8859-1, which it declares" in caplog.text


@pytest.mark.parametrize("option", ["utf-8", "ascii"])
def test_bytes_in_another_encoding_are_refused(write, option):
    with pytest.raises(InputError, match=r"a\.tmx:.* Set encoding"):
        read_pairs(write("a.tmx", as_tmx({"en": "Door", "de": "Tür"}).encode("cp1252")), encoding=option)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_control_characters_cost_no_unit_and_are_reported_once(write, caplog, encoding):
    written = ["Rad&#x1F;weg", "车&#x001f;道", "E&#30;Rad", "ein&#xb;Rad", "&amp;#x1F;&#9;&#x20;&#252;ğ"]
    path = write("a.tmx", ("\ufeff" + as_tmx(*({"en": "a", "de": text} for text in written))).encode(encoding))
    assert [de for _, [de] in read_pairs(path)] == ["Radweg", "车道", "E-Rad", "ein Rad", "&#x1F;\t üğ"]
    assert caplog.text.count("4 unit(s) have control characters") == caplog.text.count("U+001F in a.tmx:2") == 1


def test_bare_control_characters(write):
    text = as_tmx({"en": "a\x02bike", "de": "<![CDATA[Rad\x1fweg]]>"})
    assert read_pairs(write("a.tmx", text)) == [("a bike", ["Radweg"])]
    assert read_pairs(write("a.tmx", text.encode("utf-16")), encoding="utf-16") == [("a bike", ["Radweg"])]
    with pytest.raises(InputError, match=r"a\.tmx:2: .*invalid Char value 2"):
        read_pairs("a.tmx")


def test_a_reference_may_straddle_two_blocks(write):
    start = as_tmx({"en": "@"}).index("@")
    for length in range(BLOCK - start - 7, BLOCK - start + 1):
        assert read_pairs(write("a.tmx", as_tmx({"en": "a" * length + "&#x1F;b"}))) == [("a" * length + "b", [])]


@pytest.mark.parametrize(
    ("segment", "text"),
    [
        ('Line one<ph type="lb"/>line two', "Line one line two"),
        ('One.<ph type="lb"/><ph type="lb"/>Two <ph type="lb"/>three<ph type="lb"/>', "One. Two three"),
        ('<hi>one</hi><ph x="1"/><hi>two<ph x="2"/>three</hi><ph x="3"/>.', "one two three."),
        ('one<ph type="lb">&lt;br/&gt;</ph>two', "one<br/>two"),
        ('<bpt i="1"/>B<ept i="1"/>old', "Bold"),
        ("one\ntwo", "one\ntwo"),
    ],
)
def test_an_empty_code_joins_no_words(write, segment, text):
    assert read_pairs(write("a.tmx", as_tmx({"en": segment, "de": "a"}))) == [(text, ["a"])]
