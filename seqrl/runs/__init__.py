"""A run's folder on disk, without Lightning."""
