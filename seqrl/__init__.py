"""Train sequence-to-sequence models on the metrics that you measure."""

__version__ = "0.1.0"
