"""One fast implementation of the common families of transformers, on the Hugging Face model's own parameters."""
