import re
from pathlib import Path
from random import Random
from xml.sax.saxutils import escape

import pytest
from lxml import etree

from seqrl.data import read_corpus
from seqrl.rewards import Length
from tests.data.catalogues.samples import SEEDS, fill, opened, phrase, save, sources, tmx, xliff

INLINE = {
    "1.2": [
        ('<g id="{0}" ctype="bold">', "</g>"),
        ('<bpt id="{0}">&lt;a href="x"&gt;</bpt>', '<ept id="{0}">&lt;/a&gt;</ept>'),
        ("<x id='{0}' equiv-text='a>b' />", ""),
        ('<ph id="{0}"><![CDATA[<br/>]]></ph>', ""),
        ('<mrk mtype="protected">Acme</mrk>', '<it id="{0}" pos="open">{{</it>'),
    ],
    "2.0": [
        ('<pc id="{0}">', "</pc>"),
        ('<sc id="{0}"/>', '<ec startRef="{0}"/>'),
        ('<ph id="{0}" disp="%s"/>', '<cp hex="0007"/>'),
    ],
    "tmx": [('<bpt i="{0}">&lt;b&gt;</bpt>', '<ept i="{0}">&lt;/b&gt;</ept>'), ("<hi>", "</hi>"), ("<ph>%s</ph>", "")],
}
UNITS = {
    "1.2": '<trans-unit id="{0}"{1}>\n  <source>{2}</source>{3}\n  <note>Keep</note><!-- c -->\n</trans-unit>',
    "2.0": '<unit id="{0}"{1}><segment>\n  <source>{2}</source>{3}\n</segment></unit>',
    "tmx": '<tu tuid="{0}"{1}>\n  <tuv xml:lang="en"><seg>{2}</seg></tuv>{3}\n</tu>',
}


def content(rng, version, ids):
    start, end = (part.format(number) for number in [next(ids)] for part in rng.choice(INLINE[version]))
    inner = content(rng, version, ids) if rng.random() < 0.3 else escape(phrase(rng))
    return escape(phrase(rng)) + (f"{start}{inner}{end}" if rng.random() < 0.8 else "") + rng.choice(["", " end"])


def shape(element, change=str):
    children = [(one.tag, dict(one.attrib), shape(one, change), change(one.tail or "")) for one in element]
    return change(element.text or ""), children


def translated(text):
    return text.replace("Go", "Geh ☃")


def canonical(element):
    return re.sub(rb">\s+<", b"><", etree.tostring(element))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("version", UNITS)
def test_round_trip(version, seed):
    rng, ids, is_tmx = Random(seed), iter(range(7, 999)), version == "tmx"
    kinds = ["new", *rng.choices(["new", "empty", "finished", "new" if is_tmx else "locked"], k=9)]
    target = '<tuv xml:lang="de"><seg>{}</seg></tuv>' if is_tmx else "<target>{}</target>"
    targets = {"empty": target.format("").replace("></target>", "/>"), "finished": target.format("Fertig")}
    units = "\n".join(
        UNITS[version].format(n, ' translate="no"' * (k == "locked"), content(rng, version, ids), targets.get(k, ""))
        for n, k in enumerate(kinds)
    )
    encoding, newline = rng.choice(["utf-8", "utf-8-sig", "utf-16", "ISO-8859-1"]), rng.choice(["\n", "\r\n"])
    text = f'<?xml version="1.0" encoding="{encoding.removesuffix("-sig")}"?>\n'
    text += tmx(units) if is_tmx else xliff(units, version)
    if encoding == "ISO-8859-1":
        text = text.encode(encoding, "xmlcharrefreplace").decode(encoding)
    name = save("a.tmx" if is_tmx else "a.xlf", text, encoding, newline)
    catalogue = opened(name, "de")
    assert catalogue.filled({}) == Path(name).read_bytes()
    for example in (unit.example for unit in catalogue.units if unit.example.extra.get("inline_markup")):
        assert "Acme" not in "".join(etree.fromstring(f"<s>{example.source}</s>").itertext())

    path = fill(catalogue, list(map(translated, sources(catalogue, "open"))), ["misses <it>"])
    assert set(re.findall(r"\r?\n", path.read_bytes().decode(encoding))) == {newline}
    assert path.read_bytes()[:20] == Path(name).read_bytes()[:20]
    before, after = (list(etree.parse(one).iter("{*}trans-unit", "{*}unit", "tu")) for one in (name, path))
    for kind, old, unit in zip(kinds, before, after, strict=True):
        if kind in ("finished", "locked"):
            assert canonical(unit) == canonical(old)
            continue
        source, target = unit.iter("{*}source", "{*}target", "seg")
        assert shape(source) == shape(next(old.iter("{*}source", "seg")))
        assert shape(target) == shape(source, translated)
        notes = [note.text.removeprefix("seqrl: ") for note in unit.iter("{*}note")]
        assert notes == ["Keep"] * (version == "1.2") + ["misses <it>"]
        marks = {"needs-review-translation", "seqrl:needs-review", "MT!"}
        assert marks & {*target.values(), *target.getparent().values()}
    again = opened(path, "de")
    assert sources(again, "unreviewed") == sources(catalogue, "open")
    assert all(unit.target == translated(unit.example.source) for unit in again.units if unit.state == "unreviewed")


SOURCE = '<bpt id="a">[b]</bpt>Save<ept id="a">[/b]</ept> R&amp;D <ph id="b">%s</ph>'
ONE_UNIT = xliff(f'<trans-unit id="1" maxwidth="9"><source>{SOURCE}</source></trans-unit>')


@pytest.mark.parametrize(
    ("output", "text"),
    [
        ("Sichern", "[b]Sichern[/b]%s"),
        ('</bpt>a<bpt id="1"><ph id="2"/>', "[b]a[/b]%s"),
        ('<bpt id="1">a</bpt><ph id="2"/><ph id="2"/>', "[b]a[/b]%s"),
        ('<bpt id="1">a & <b</bpt><ph id="2"/>', "[b]a & <b[/b]%s"),
        ('<bpt id="1">a\x01&#0;&#xD800;</bpt><ph id="2"/>', "[b]a\ufffd\ufffd[/b]%s"),
        ("", "[b]Save[/b] R&D %s"),
    ],
)
def test_a_bad_fragment_gives_a_valid_file_with_all_codes_and_a_note(output, text):
    root = etree.parse(fill(opened(save("a.xlf", ONE_UNIT)), [output]))
    assert "".join(root.find(".//{*}target").itertext()) == text
    assert root.find(".//{*}note").get("from") == "seqrl"


def test_maxwidth_limits_the_text_without_its_markup():
    [example] = read_corpus(save("a.xlf", ONE_UNIT))
    assert example.source == '<bpt id="1">Save</bpt> R&amp;D <ph id="2"/>'
    guard = Length(column="maxwidth")
    guard.check([example])
    assert not guard.fires(example, '<bpt id="1">Saved</bpt> R&amp;D<ph id="2"/>')
    assert guard.fires(example, '<bpt id="1">Saving</bpt> R&amp;D<ph id="2"/>')


def test_limits_are_inherited_shared_and_only_in_characters(caplog):
    unit = '<trans-unit id="1"{}><source>a</source></trans-unit>'.format
    units = f'<group maxwidth="7">{unit("")}{unit(""" size-unit="pixel" """)}</group>{unit("")}'
    assert [e.extra["maxwidth"] for e in read_corpus(save("a.xlf", xliff(units)))] == ["7", "", ""]
    assert "1 limit(s) are not in characters" in caplog.text
    segments = "<segment><source>a</source></segment><segment><source>bbb</source></segment>"
    text = xliff(f'<unit id="1" slr:sizeRestriction="2,40">{segments}</unit>', "2.0")
    assert [e.extra["maxwidth"] for e in read_corpus(save("b.xlf", text))] == ["10", "30"]


@pytest.mark.parametrize(
    ("unit", "target", "state"),
    [
        ("", 'state="needs-translation"', "unreviewed"),
        ("", 'state="needs-review-l10n"', "unreviewed"),
        ("", 'state="final"', "finished"),
        ("", "", "finished"),
        ('approved="no"', "", "unreviewed"),
        ('approved="no"', 'state="final"', "finished"),
        ("", 'state-qualifier="fuzzy-match"', "unreviewed"),
        ("", 'state="translated" state-qualifier="exact-match"', "finished"),
        ('approved="yes"', 'state="new"', "finished"),
        ('mq:status="ManuallyConfirmed"', "", "finished"),
        ('mq:status="PartiallyEdited"', "", "unreviewed"),
        ('mq:status="NotStarted" mq:locked="locked"', "", "locked"),
    ],
)
def test_states(unit, target, state):
    alternative = "<alt-trans><source>c</source><target>d</target></alt-trans>"
    text = f'<trans-unit id="1" {unit}><source>a</source><target {target}>b</target>{alternative}</trans-unit>'
    assert [(one.state, one.target) for one in opened(save("a.mqxliff", xliff(text))).units] == [(state, "b")]


@pytest.mark.parametrize(
    ("given", "state"), [("", "open"), ("new", "open"), ("needs-l10n", "unreviewed"), ("translated", "finished")]
)
def test_a_copy_of_the_source_is_open_only_if_nobody_has_worked_on_it(given, state):
    text = xliff(f'<trans-unit id="1"><source>Drive</source><target state="{given}">Drive</target></trans-unit>')
    assert [unit.state for unit in opened(save("a.xlf", text)).units] == [state]


def test_a_new_translation_does_not_inherit_an_approval():
    text = xliff('<trans-unit id="1" approved="yes"><source>a</source><target/></trans-unit>')
    assert [unit.state for unit in opened(fill(opened(save("a.xlf", text)), ["b"])).units] == ["unreviewed"]


def test_a_confirmed_space_is_left_alone():
    text = xliff('<trans-unit id="1"><source>the</source><target state="final"> </target></trans-unit>')
    assert not sources(opened(save("a.xlf", text)), "open")
    text = xliff('<unit id="1"><segment state="final"><source>the</source><target> </target></segment></unit>', "2.0")
    assert not sources(opened(save("b.xlf", text)), "open")


def test_a_segment_of_codes_alone_reaches_a_new_target():
    marks = '<mrk mtype="seg" mid="1">One.</mrk> <mrk mtype="seg" mid="2"><ph id="1">%s</ph></mrk>'
    text = xliff(f'<trans-unit id="1"><source>One.</source><seg-source>{marks}</seg-source></trans-unit>')
    root = etree.parse(fill(opened(save("a.xlf", text)), ["Eins."]))
    assert "".join(root.find(".//{*}target").itertext()) == "Eins. %s"


def test_memoq_gets_its_own_state():
    text = xliff('<trans-unit id="1" mq:status="NotStarted"><source>a</source><target></target></trans-unit>')
    unit = etree.parse(fill(opened(save("a.mqxliff", text)), ["b"])).find(".//{*}trans-unit")
    assert unit.get("{MQXliff}status") == "MachineTranslated"


@pytest.mark.parametrize("second", ["", '<mrk mtype="seg" mid="2"/>'])
def test_trados_segments(second):
    mark = '<mrk mtype="seg" mid="{}">{}</mrk>'.format
    text = xliff(
        '<trans-unit id="u"><source>One. Two. Three.</source>'
        f'<seg-source><g id="5">{mark(1, "One.")} {mark(2, "Two.")}</g> {mark(3, "Three.")}</seg-source>'
        f'<target><g id="5">{mark(1, "Eins.")} {second}</g> {mark(3, "Three.")}</target><sdl:seg-defs>'
        '<sdl:seg id="1" conf="Translated"/><sdl:seg id="2" percent="0"/><sdl:seg id="3" locked="true"/>'
        "</sdl:seg-defs></trans-unit>"
    )
    root = etree.parse(fill(opened(save("a.sdlxliff", text)), ["Zwei."]))
    assert "".join(root.find(".//{*}target").itertext()) == "Eins. Zwei. Three."
    assert root.find(".//{*}target/{*}g/{*}mrk[@mid='2']").text == "Zwei."
    assert [seg.get("conf") for seg in root.iter("{*}seg")] == ["Translated", "Draft", None]


def test_a_references_codes_get_the_numbers_of_the_sources():
    pair = '<source><x id="a"/> of <ph id="b">1</ph></source><target><ph id="b">2</ph> von <x id="a"/></target>'
    [example] = read_corpus(save("a.xlf", xliff(f'<trans-unit id="1">{pair}</trans-unit>')))
    assert (example.source, example.references) == ('<x id="1"/> of <ph id="2"/>', ['<ph id="2"/> von <x id="1"/>'])


def test_text_between_markers_that_forbid_translation_is_left_alone():
    span, segment = (
        '<sm id="m" translate="no"/>delete <ph id="1"/>all<em startRef="m"/>',
        "<segment><source>{}</source></segment>",
    )
    across = "".join(map(segment.format, span.split('<ph id="1"/>')))
    units = f'<unit id="1">{segment.format(f"Type {span} now")}</unit><unit id="2">{across}</unit>'
    catalogue = opened(save("a.xlf", xliff(units, "2.0")), "de")
    assert sources(catalogue, "open") == ['Type <sm id="1"/> now']
    assert f"<target>Tippe {span}</target>" in fill(catalogue, ['Tippe <sm id="1"/>']).read_text()


def test_xliff_2_takes_a_copy_without_a_state_for_no_translation():
    unit = '<unit id="{0}"><segment><source>a</source><target>{0}</target></segment></unit>'.format
    catalogue = opened(save("a.xlf", xliff(unit("a") + unit("b"), "2.0")))
    assert [unit.state for unit in catalogue.units] == ["open", "finished"]


DATA = '<originalData><data id="s">%s</data><data id="d">%d</data><data id="n">%1$s</data></originalData>'


@pytest.mark.parametrize(
    ("source", "is_fixed"),
    [
        ('a <ph id="1" disp="%s"/> b <ph id="2" equiv="%d"/>', True),
        ('a <ph id="1" dataRef="s"/> b <ph id="2" dataRef="d"/>', True),
        ('a <ph id="1" canReorder="firstNo"/> b <ph id="2" canReorder="no"/>', True),
        ('<sc id="1"/>a <sc id="2"/>b<ec startRef="1"/> c<ec startRef="2"/>', True),
        ('a <ph id="1" dataRef="n"/> b <ph id="2" dataRef="n"/>', False),
    ],
)
def test_codes_change_places_only_where_they_may(source, is_fixed):
    unit = f'<unit id="1">{DATA}<segment><source>{source}</source></segment></unit>'
    catalogue = opened(save("a.xlf", xliff(unit, "2.0")), "fr")
    [text] = sources(catalogue)
    codes = re.findall("<[^<>]*/>", text)
    swapped = re.sub("<[^<>]*/>", lambda _: codes.pop(), text)
    root = etree.parse(fill(catalogue, [swapped], into=(notes := [])))
    before, after = ([code.items() for code in side] for side in root.iter("{*}source", "{*}target"))
    assert (after, bool(notes), 'order="kept"' in text) == (before if is_fixed else before[::-1], is_fixed, is_fixed)


def test_a_code_keeps_its_place_beside_an_argument_in_the_text():
    text = xliff('<trans-unit id="1"><source><ph id="1">%s</ph> has %d <x id="2"/></source></trans-unit>')
    assert sources(opened(save("a.xlf", text))) == ['<ph id="1" order="kept"/> has %d <x id="2"/>']


def test_limits_in_bytes_or_by_another_profile_are_named_and_a_pictures_caption_is_read(caplog):
    unit = '<slr:profiles generalProfile="{}"/><unit id="1" slr:sizeRestriction="9">'
    unit += "<segment><source>a</source></segment></unit>"
    for profile, limit in [("xliff:codepoints", "9"), ("acme:pixels", "")]:
        [example] = read_corpus(save("a.xlf", xliff(unit.format(profile), "2.0")))
        assert (example.extra["maxwidth"], "not in characters" in caplog.text) == (limit, not limit)
    text = xliff('<bin-unit id="b"><trans-unit id="1" maxbytes="8"><source>Logo</source></trans-unit></bin-unit>')
    assert sources(opened(save("b.xlf", text))) == ["Logo"]
    assert "b.xlf:3: 1 limit(s) are not in characters" in caplog.text
