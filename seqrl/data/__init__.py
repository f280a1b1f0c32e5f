"""Reading corpora and glossaries, splitting them, and collating text for masked language modelling."""

from typing import TYPE_CHECKING

from seqrl.data.corpus import Corpus, read_corpus
from seqrl.data.glossary import Glossary
from seqrl.data.readers.file_format import FileFormat
from seqrl.lazy import deferred

if TYPE_CHECKING:
    from seqrl.data.mlm import MLMCollator
    from seqrl.data.split import hold_out
else:
    __getattr__, __dir__ = deferred(__name__, ["mlm", "split"])

__all__ = ["Corpus", "FileFormat", "Glossary", "MLMCollator", "hold_out", "read_corpus"]
