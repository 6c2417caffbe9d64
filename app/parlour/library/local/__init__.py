"""Discovers and inspects the model files on this computer."""
