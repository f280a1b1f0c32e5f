import pytest
from openpyxl import Workbook

from seqrl.data import FileFormat, Glossary
from seqrl.data.terms import Term
from seqrl.errors import InputError
from tests.data.catalogues.samples import save

SIZE = [Term(("size",), ("Größe",), False)]


@pytest.mark.parametrize(
    ("text", "options", "languages"),
    [
        ("source;target\nsize;Größe\n", {"encoding": "cp1252"}, ()),
        ("source;target\nsize;Gro\u0308ße\n", {}, ()),
        ("source,target\nsize,Größe\n", {"columns": {"source": 2, "target": 3}}, ()),
        ("size,Größe,EN,DE\n", {"columns": {"source": 1, "target": 2}}, ()),
        ("Ours,Theirs\nGröße,size\n", {"columns": {"source": "Theirs", "target": "Ours"}}, ()),
        ("Our terms\n\nEnglish,German,Notes\nsize,Größe,\n", {}, ()),
        ("German,English\nGröße,size\n", {}, (None, "de_CH")),
        ("English,French,German\nsize,taille,Größe\n", {}, ("eng_Latn", "deu_Latn")),
        ("English,French,German\nsize,taille,Größe\n", {}, (None, "de")),
        ("source,target,case\n size\xa0,Größe,Insensitive.\n", {}, ()),
    ],
)
def test_a_table_is_read_by_its_own_header_or_by_the_options(text, options, languages):
    format = FileFormat(**options)
    assert Glossary(save("a.csv", text, format.encoding), *languages, format=format).terms == SIZE


def test_a_sheet_may_be_headed_by_languages():
    book = Workbook()
    for row in [["English", "German", "Notes"], ["size", "Größe"]]:
        book.active.append(row)
    book.save("a.xlsx")
    assert Glossary("a.xlsx").terms == SIZE


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("size,Größe,EN,DE\n", {}, "needs the header source, target"),
        ("English,French,German\nsize,taille,Größe\n", {}, "which of english, french, german"),
        ("German,English\nGröße,size\n", {}, "which of german, english"),
    ],
)
def test_what_is_unclear_is_refused(text, options, message):
    with pytest.raises(InputError, match=message):
        Glossary(save("a.csv", text), format=FileFormat(**options))
