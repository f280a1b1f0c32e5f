"""What `translate` does."""
