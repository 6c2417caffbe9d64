"""Parlour: a desktop chat app that runs language models on this computer."""
