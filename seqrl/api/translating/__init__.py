"""`translate`."""

from seqrl._moved import forwarding

__getattr__ = forwarding(__name__)
