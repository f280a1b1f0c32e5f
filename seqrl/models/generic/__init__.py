"""Any model, run through transformers' own forward pass."""
