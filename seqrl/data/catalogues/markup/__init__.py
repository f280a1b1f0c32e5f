"""The formats that are XML."""
