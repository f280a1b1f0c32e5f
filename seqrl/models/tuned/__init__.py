"""One fast implementation of the common encoder-decoder families, on the Hugging Face model's own parameters."""
