"""Extracts the text of PDF, Office, CSV, HTML and plain-text files."""
