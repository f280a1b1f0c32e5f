"""Keeps the experiments' results in results/*.csv. As a command, it writes the docs' tables from them."""

import csv
import re
from pathlib import Path

RESULTS = Path(__file__).with_name("results")
DOCS = Path(__file__).parents[1] / "docs"
MARKED = re.compile(r"(<!-- table (\w+)(.*?) -->\n).*?(<!-- end -->)", re.DOTALL)  # a result's name, then column=value
SHARES = ("accuracy", "wrong_verbs", "fit", "used_terms", "other_terms", "rate", "intact", "same_neighbours")
# Each column's title and format. A column that is not listed shows as it is.
COLUMNS = {
    **{name: (title, ".2f") for name, title in {"bleu": "BLEU", "chrf": "chrF"}.items()},
    "sari": ("SARI", ".1%"),
    **dict.fromkeys(["bleu_p", "chrf_p", "sari_p", "right_p"], ("p", ".3f")),
    "seconds": ("Seconds", ".0f"),
    "row": ("Training", ""),
    **{name: (name.replace("_", " ").capitalize(), ".1%") for name in SHARES},
    **{name: (name.capitalize(), ".1%") for name in ("unchanged", "gained")},
    "damage": ("Damage", ".1f"),
    "negations_lost": ("Negations lost", ".1f"),
    "bleu_after_replacing": ("BLEU after replacing", ".2f"),
    "matched": ("Matched lines", ".0f"),
    "`protect`": ("`protect`", ""),
    "msgfmt errors": ("`msgfmt` errors", ""),
    "forecast": ("Forecast, GB", ".1f"),
    "peak": ("Peak, GB", ".1f"),
    "right": ("Right", ".1%"),
    "great": ('Adds "great"', ".0%"),
}


def write_results(name: str, records: list[dict]) -> None:
    RESULTS.mkdir(exist_ok=True)
    with (RESULTS / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list({key: None for record in records for key in record}), lineterminator="\n")
        writer.writeheader()
        writer.writerows({k: f"{v:.6g}" if isinstance(v, float) else v for k, v in r.items()} for r in records)


def read_results(name: str, **wanted: str) -> list[dict[str, str]]:
    with (RESULTS / f"{name}.csv").open(newline="", encoding="utf-8") as file:
        return [row for row in csv.DictReader(file) if wanted.items() <= row.items()]


def table(rows: list[dict[str, str]]) -> str:
    columns = {key: COLUMNS.get(key, (key.capitalize(), "")) for key in rows[0] if not key.endswith("_deviation")}
    columns = {key: look for key, look in columns.items() if any(row[key] for row in rows)}

    def cell(row: dict[str, str], key: str) -> str:
        values = filter(None, (row[key], row.get(f"{key}_deviation")))
        return " ± ".join(format(float(value), columns[key][1]) if columns[key][1] else value for value in values)

    header, *body = [[title for title, _ in columns.values()], *([cell(row, key) for key in columns] for row in rows)]
    lines = [f"| {' | '.join(cells)} |\n" for cells in (header, *body)]
    return "".join([lines[0], "|---" * len(header) + "|\n", *lines[1:]])


def with_tables(page: str) -> str:
    def filled(found: re.Match) -> str:
        wanted = dict(condition.split("=") for condition in found[3].split())
        return found[1] + table(read_results(found[2], **wanted)) + found[4]

    return MARKED.sub(filled, page)


if __name__ == "__main__":
    for path in DOCS.rglob("*.md"):
        path.write_text(with_tables(path.read_text(encoding="utf-8")), encoding="utf-8")
