"""`fit`, `translate` and `check`, for Python and for the command line."""
