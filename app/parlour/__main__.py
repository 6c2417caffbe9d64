"""Runs the command line as `python -m parlour`."""

from parlour.cli import main

raise SystemExit(main())
