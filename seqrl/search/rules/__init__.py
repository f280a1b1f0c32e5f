"""Rules change the scores of the next token before a strategy chooses it."""
