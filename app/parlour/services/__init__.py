"""The application layer, shared by the window and the commands. It does not import Qt."""
