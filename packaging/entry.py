"""The script that PyInstaller freezes."""

from parlour.bundle.start import main

raise SystemExit(main())
