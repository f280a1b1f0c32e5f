"""One encoder and two decoders, of which the second also attends to the first one's states."""
