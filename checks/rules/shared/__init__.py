"""Checks and helpers that several kinds share."""
