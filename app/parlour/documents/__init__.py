"""Loads, chunks, indexes and searches the user's documents."""
