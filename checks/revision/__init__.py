"""Compare a candidate revision with its baseline."""
