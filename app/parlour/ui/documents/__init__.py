"""Attachments, collections and sources in the window. What is slow to import loads when it is first needed."""
