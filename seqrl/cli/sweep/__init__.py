"""`sweep`: a config's variants and seeds, beside fine-tuning for the same time."""
