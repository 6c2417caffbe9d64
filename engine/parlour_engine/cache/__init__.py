"""The KV cache: shared pages in memory, pages on disk, and saved states."""
