"""Draws the README's picture, docs/results.png, from results/*_rewriting.csv."""

from matplotlib.figure import Figure
from tables import DOCS, read_results

# Each job's title, its measure, and what turns that into points.
PANELS = {
    "yelp": ("Yelp: % with the new sentiment", "right", 100),
    "asset": ("ASSET: SARI of simplifications", "sari", 100),
    "multi30k": ("Multi30k: BLEU, with no pairs", "bleu", 1),
}
ROWS = ["Before the reward", "Fine-tuning", "Self-training", "Reranking", "With rewards"]

if __name__ == "__main__":
    figure = Figure(figsize=(9, 2.2), layout="constrained")
    for axes, (job, (title, measure, scale)) in zip(figure.subplots(1, 3, sharey=True), PANELS.items(), strict=True):
        for record in read_results(f"{job}_rewriting"):
            score, deviation = scale * float(record[measure]), scale * float(record[f"{measure}_deviation"] or 0)
            place, colour = ROWS.index(record["row"]), "tab:blue" if record["row"] == ROWS[-1] else "grey"
            axes.errorbar(score, place, xerr=deviation, fmt="o", color=colour)
            axes.annotate(f"{score:.1f}", (score, place), (0, 5), textcoords="offset points", ha="center", size=9)
        axes.set_title(title, size=10)
        axes.set_yticks(range(len(ROWS)), [*ROWS[:-1], "seqrl"])
        axes.margins(x=0.12, y=0.18)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "results.png", dpi=130)
