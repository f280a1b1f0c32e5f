"""Tables that get their translations filled in."""
