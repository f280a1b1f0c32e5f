"""The commands that fit in one file."""

from seqrl._moved import forwarding

__getattr__ = forwarding(__name__)
