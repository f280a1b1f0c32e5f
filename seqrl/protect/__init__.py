"""The parts of a text that a translation must keep."""
