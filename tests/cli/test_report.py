import os
import re
import shutil
import subprocess
from pathlib import Path

import lxml.html
import pytest

from seqrl.analysis.changes import mark
from seqrl.records import Example
from seqrl.runs.results import BEFORE_FILE, json_line, write_outputs
from tests.cli.processes import launch
from tests.cli.test_resume import signal

MARKUP = "<script>document.title='ran'</script><img src=x> & {{ 7 * 7 }}"
ROWS = [(f"one {n}", f"das ist satz {n} hier", f"das war satz {n} hier", f"das ist satz {n} hier") for n in range(24)]
ROWS.append((MARKUP, "ein guter satz", "ein guter satz", MARKUP))


@pytest.fixture
def page(seqrl, fit):
    """The report of a real run, but with known outputs and an alarm."""
    seqrl(fit)
    examples = [Example(source, [reference]) for source, reference, *_ in ROWS]
    write_outputs(Path("run"), "val", [(e, row[2]) for e, row in zip(examples, ROWS, strict=True)], BEFORE_FILE)
    write_outputs(Path("run"), "val", [(e, row[3]) for e, row in zip(examples, ROWS, strict=True)])
    alarm = {"step": 1, "signal": "copying", "message": "It rose.", "source": MARKUP, "sample": MARKUP, "reward": 1}
    Path("run/alarms.jsonl").write_text(json_line(alarm))
    assert seqrl("report run").out == "The report is in run/report.html\n"
    return Path("run/report.html")


def test_changed_words_are_marked():
    before, after = mark("Ein Hund rennt, sehr schnell.", "Ein Pferd rennt schnell.")
    assert [text.strip() for text, changed in before if changed] == ["Hund", ", sehr"]
    assert [text for text, changed in after if changed] == ["Pferd"]
    assert "".join(text for text, _ in before) == "Ein Hund rennt, sehr schnell."


def test_the_page_has_every_part_and_corpus_text_stays_text(page):
    tree = lxml.html.parse(page).getroot()
    bleu = [cell.text for cell in tree.xpath("//table[@class='scores']//tr[2]/td")]
    assert bleu[0] == "val BLEU*"
    assert float(bleu[2]) > float(bleu[1]) + 20
    assert bleu[4] == "0.001"
    assert {"train/length", "train/entropy"} <= set(tree.xpath("//figcaption/text()"))
    assert {"sampling", "rewards", "validation"} <= set(tree.xpath("//table[@class='time']//td[1]/text()"))
    improved, worsened = (tree.xpath(f"//h3[.='{title} most']/..")[0] for title in ("Improved", "Worsened"))
    assert (set(improved.xpath(".//del/text()")), set(improved.xpath(".//ins/text()"))) == ({"war"}, {"ist"})
    assert worsened.text_content().count(MARKUP) == tree.find_class("alarm")[0].text_content().count(MARKUP) == 2
    assert not tree.xpath("//script")
    assert all(link.startswith("data:") for link in tree.xpath("//@src | //@href"))


def test_the_page_shows_an_overused_word_with_an_example_as_text(page, seqrl):
    examples = [Example(MARKUP, ["ein guter satz"])] * 9
    write_outputs(Path("run"), "val", [(example, "ein satz") for example in examples], BEFORE_FILE)
    write_outputs(Path("run"), "val", [(example, f"ein guter satz, toll {MARKUP}") for example in examples])
    alarm = {"step": 1, "signal": "sari", "message": "It fell.", "source": MARKUP, "sample": MARKUP}
    Path("run/alarms.jsonl").write_text(json_line(alarm))
    seqrl("report run")
    tree = lxml.html.parse(page).getroot()
    [[*cells, example]] = (row.findall("td") for row in tree.xpath("//table[@class='overused']//tr[td]"))
    assert [cell.text_content() for cell in cells] == ["toll", "9", "0", "0", "0"]
    assert example.text_content().count(MARKUP) == 2
    assert not tree.xpath("//script")


@pytest.mark.skipif(shutil.which("chromium") is None, reason="needs chromium")
def test_a_browser_draws_it_and_runs_nothing(page, tmp_path):
    # A page around it reports what the browser has made of the report, which may run no script of its own.
    Path("probe.html").write_text(f"""<iframe src="{page}" width="1200" onload="
        const page = this.contentDocument, root = page.documentElement;
        document.title = [page.title, page.images.length > 3, [...page.images].every(image => image.naturalWidth > 0),
            root.scrollWidth <= root.clientWidth].join()"></iframe>""")
    quiet = ["gpu", "quic", "background-networking", "component-update", "sync"]
    flags = [*(f"--disable-{name}" for name in quiet), "--no-first-run", "--allow-file-access-from-files"]
    flags += [f"--user-data-dir={tmp_path / 'profile'}", *["--no-sandbox"] * (os.geteuid() == 0)]
    command = ["chromium", "--headless", *flags, "--dump-dom", Path("probe.html").absolute().as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=180).stdout
    assert re.search("<title>(.*)</title>", shown)[1] == "run · seqrl,true,true,true"


def test_a_live_run_stands_beside_a_finished_one(seqrl, refusal, fit):
    seqrl(fit)
    live = f"{fit} --trainer.default_root_dir live --trainer.max_steps 9 --trainer.val_check_interval 2"
    assert launch([f"{live} {signal('SIGKILL', 3)}"]) == [-9]
    seqrl("report run live")
    tree = lxml.html.parse("report.html").getroot()
    assert "live: 3 steps" in tree.text_content()
    assert len(tree.xpath("//table[@class='scores']//td[starts-with(., 'val BLEU')]")) == 2
    assert "is not a run's folder" in refusal("report .")
    assert "would be overwritten" in refusal("report run --output run/metrics.csv")
