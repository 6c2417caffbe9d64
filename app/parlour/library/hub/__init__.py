"""Searches the Hugging Face hub, and downloads from it."""
