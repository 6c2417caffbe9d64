"""Utilities that every layer of the app uses."""
