"""One self-contained page about one run or several."""

from seqrl.report.page import render

__all__ = ["render"]
