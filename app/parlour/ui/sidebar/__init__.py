"""The chat list, its search, and the actions on whole chats."""
