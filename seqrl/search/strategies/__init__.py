"""Strategies choose which rows go on, and with which tokens."""
