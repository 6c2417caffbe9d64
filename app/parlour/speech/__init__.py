"""Dictation: the speech model, the microphone and transcription."""
