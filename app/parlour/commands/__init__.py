"""The work behind the subcommands. Each module is imported only when its command runs."""
