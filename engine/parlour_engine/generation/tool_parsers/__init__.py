"""Tool calls: how each family of models writes them, as a grammar to enforce and a parser to read them."""
