"""Models on disk, and getting more of them."""
