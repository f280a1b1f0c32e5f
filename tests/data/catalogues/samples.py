"""Random texts, and small model-written files of each format."""

from pathlib import Path

from seqrl.data import FileFormat
from seqrl.data.catalogues.opening import open_catalogues
from seqrl.data.catalogues.unit import Filling

SEEDS = range(25)
WORDS = ["open", "the", "file", "Größe", "naïve", "100%", "it's", "R&D", "a<b", "x>y", "]]>", '"so"', "C:\\new", "#1"]
WORDS += ["{name}", "a,b;c|d", "日本語", "🙂", "\u2028z", "msgid", "_x000B_"]
GAPS = [" ", " ", " ", "\n", "\t", "  "]


def phrase(rng, words=WORDS, gaps=GAPS):
    return "Go" + "".join(rng.choice(gaps) + rng.choice(words) for _ in range(rng.randint(1, 6)))


def save(name, text, encoding="utf-8", newline="\n"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text.replace("\n", newline).encode(encoding))
    return name


def opened(name, target_lang=None, **options):
    [catalogue] = open_catalogues(name, FileFormat(**options), (None, target_lang)).values()
    return catalogue


def sources(catalogue, state=None):
    return [unit.example.source for unit in catalogue.units if state in (None, unit.state)]


def fill(catalogue, texts, notes=(), into=None):
    """Gives each open unit one of the texts, and saves the result beside the file. `into` gathers the notes."""
    places = [place for place, unit in enumerate(catalogue.units) if unit.state == "open"]
    fillings = {place: Filling(text, list(notes)) for place, text in zip(places, texts, strict=True)}
    path = Path(f"out{catalogue.path.suffix}")
    path.write_bytes(catalogue.filled(fillings))
    if into is not None:
        into += [note for filling in fillings.values() for note in filling.notes]
    return path


def xliff(units, version="1.2"):
    if version == "1.2":
        spaces = 'xmlns:sdl="http://sdl.com/FileTypes/SdlXliff/1.0" xmlns:mq="MQXliff"'
        return (
            f'<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2" {spaces}>\n'
            f'<file original="a" source-language="en" datatype="plaintext"><body>\n{units}\n</body></file></xliff>\n'
        )
    spaces = 'xmlns="urn:oasis:names:tc:xliff:document:2.0" xmlns:slr="urn:oasis:names:tc:xliff:sizerestriction:2.0"'
    return f'<xliff version="2.0" {spaces} srcLang="en">\n<file id="f">\n{units}\n</file></xliff>\n'


def tmx(units):
    return f'<tmx version="1.4"><header srclang="en"/><body>\n{units}\n</body></tmx>\n'


def cue(number, text, start=None, seconds=2):
    start = 3 * number if start is None else start
    times = (f"{t // 3600:02}:{t // 60 % 60:02}:{t % 60:02},000" for t in (start, start + seconds))
    return f"{number}\n{' --> '.join(times)}\n{text}\n\n"


def of_size(suffix, count):
    """A file of so many open units."""
    texts = list(enumerate(f"Open the file number {n} now." for n in range(count)))
    if suffix == "xlsx":
        from openpyxl import Workbook

        sheet = (book := Workbook(write_only=True)).create_sheet()
        for text in ["source", *(text for _, text in texts)]:
            sheet.append([text])
        book.save("many.xlsx")
        return "many.xlsx"
    around, unit = {
        "po": (str, lambda n, text: f'#: a.c:{n}\nmsgid "{text}"\nmsgstr ""\n'),
        "xlf": (xliff, lambda n, text: f'<trans-unit id="{n}"><source><g id="1">{text}</g></source></trans-unit>'),
        "tmx": (tmx, lambda n, text: f'<tu><tuv xml:lang="en"><seg>{text}</seg></tuv></tu>'),
        "srt": (str, cue),
        "vtt": ("WEBVTT\n\n{}".format, lambda n, text: cue(n, text).replace(",", ".")),
        "json": ('{{{}"end": 1}}'.format, lambda n, text: f'"k{n}": {{"a": "{text}"}},'),
        "csv": ("source\n{}".format, lambda n, text: text),
    }[suffix]
    return save(f"many.{suffix}", around("\n".join(unit(n, text) for n, text in texts)))
