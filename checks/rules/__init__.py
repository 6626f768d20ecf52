"""Every check: those of files and revisions, those that kinds share, and a package for each kind."""
