"""Stores chats: the message tree, search, backups, import and export."""
