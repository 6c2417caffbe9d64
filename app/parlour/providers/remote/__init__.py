"""Models on OpenAI-compatible servers. `client` and `keys` are slow to import."""
