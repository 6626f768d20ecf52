"""Write a mended copy of a release. No coordinate is ever altered, and a key only with `--rekey`."""
