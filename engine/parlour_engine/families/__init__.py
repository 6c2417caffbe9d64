"""One short file per model family: its forward pass and its import rules."""
