"""Render a report in each output format. Every renderer escapes the text that comes from the data."""
