"""Checks that an output passes or fails."""
