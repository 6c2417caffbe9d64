"""Constrains generation to a JSON schema, a regular expression or a choice."""
