"""Renders the text of a message: Markdown, code and maths. No HTML is generated or parsed."""
