"""What `fit` does, and `validate`, `test` and `predict` beside it."""
