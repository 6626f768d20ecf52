"""Renderers. Each takes the one report, and keeps text from the data inert."""
