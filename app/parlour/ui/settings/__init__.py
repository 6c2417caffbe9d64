"""The settings and About dialogs."""
