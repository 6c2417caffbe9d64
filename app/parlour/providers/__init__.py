"""The backends that generate replies, local and remote, behind one protocol."""
