"""Audit a release or any files of conformers, show one row, and waive findings."""
