"""The styled widgets and layouts that the windows are built from."""
