"""What only the app from an installer does, since it carries its own Python and libraries."""
