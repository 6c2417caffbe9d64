"""Model files: GGUF headers, their metadata and the limits on both."""
