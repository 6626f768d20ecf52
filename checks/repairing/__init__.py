"""Write a mended copy of a release. No coordinate and no label is ever altered."""
