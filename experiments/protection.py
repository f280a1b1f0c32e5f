"""The table of docs/how-to/catalogue.md, for untuned t5-small. It needs gettext's msgfmt.

python experiments/download_catalogues.py
python experiments/protection.py
"""

import random
import re
import subprocess
from pathlib import Path
from statistics import fmean

import polib
from sacrebleu import corpus_chrf
from tables import write_results

from seqrl.models import AutoTranslator
from seqrl.protect import take_out
from seqrl.protect.putting_back import placed
from seqrl.protect.spans import kept_spans, prose
from seqrl.protect.taking_out import with_stand_ins
from seqrl.records import Example
from seqrl.rewards import Markup, Placeholders
from seqrl.runs.atomic import write_text
from seqrl.search import SearchOptions, translate

SEARCH, LONGEST = SearchOptions(max_len_a=2, max_len_b=10).build(), 300  # characters


def strings() -> list[Example]:
    """Those with words and a span, each once, in a fixed random order."""
    paths = sorted(Path("data/software/test").glob("*.po"))
    entries = {entry.msgid: entry for path in paths for entry in polib.pofile(path) if entry.msgstr}
    examples = [Example(text, [one.msgstr], {"flags": ",".join(one.flags)}) for text, one in entries.items()]
    random.Random(0).shuffle(examples)
    return [e for e in examples if len(e.source) <= LONGEST and (found := take_out(e.source)).slots and found.has_words]


def model(protect: bool) -> AutoTranslator:
    return AutoTranslator("google-t5/t5-small", target_lang="de", protect=protect, split_sentences=False).eval()


def chrf(examples: list[Example], outputs: list[str]) -> float:
    """Without any span."""

    def words(text: str) -> str:
        for span in reversed(kept_spans(text)):
            text = f"{text[: span.start]} {text[span.end :]}"
        return prose(text)

    return corpus_chrf(list(map(words, outputs)), [[words(example.references[0]) for example in examples]]).score


def neighbours(text: str, source: str) -> dict[str, tuple[str, str]]:
    """The words on either side of each stand-in."""
    words = ["", *re.findall(r"\w+", with_stand_ins(text, take_out(source)).lower()), ""]
    return {word: (words[n - 1], words[n + 1]) for n, word in enumerate(words) if re.fullmatch(r"x\d+", word)}


def survives(example: Example, output: str) -> bool:
    """By the guards, which `protect` does not use."""
    return not any(guard.fires(example, output) for guard in (Placeholders(), Markup()))


def format_errors(examples: list[Example], outputs: list[str]) -> int:
    catalogue = polib.POFile()
    catalogue.metadata = {"Content-Type": "text/plain; charset=UTF-8"}
    for example, output in zip(examples, outputs, strict=True):
        catalogue.append(polib.POEntry(msgid=example.source, msgstr=output, flags=example.extra["flags"].split(",")))
    command = ["msgfmt", "--check-format", "--output-file=-", "-"]
    errors = subprocess.run(command, input=str(catalogue).encode(), capture_output=True, check=False).stderr
    return len(set(re.findall(rb"<stdin>:(\d+)", errors)))


def protect() -> list[dict]:
    examples, records = strings()[:1000], []
    for row, is_protected in (("Off", False), ("On", True)):
        translator = model(is_protected)
        found = translate(translator, SEARCH, examples)
        outputs = [output.text for output in found]
        both = list(zip(examples, outputs, strict=True))
        pairs = [(neighbours(e.references[0], e.source), neighbours(text, e.source)) for e, text in both]
        same = [wanted[word] == own.get(word) for wanted, own in pairs for word in wanted]
        record = {"`protect`": row, "strings": len(examples), "intact": fmean(map(survives, examples, outputs))}
        record |= {"msgfmt errors": format_errors(examples, outputs), "same_neighbours": fmean(same)}
        records.append(record | {"chrf": chrf(examples, outputs)})
        if is_protected:
            raw = [translator.codec.tokenizer.convert_tokens_to_string(output.tokens) for output in found]
            sources = translator.collate(examples).protected
            slots = [slot for one in sources for slot in one.slots]
            shown, kept = sum(bool(s.stand_in) for s in slots), sum(map(len, map(placed, raw, sources)))
            print(f"Alignment placed {shown - kept} of {shown} stand-ins, and {len(slots) - shown} spacings.")
        write_text(Path("runs", f"protect-{len(records)}.txt"), "".join(f"{e.source!r}\t{o!r}\n" for e, o in both))
    return records


if __name__ == "__main__":
    write_results("protect", protect())
