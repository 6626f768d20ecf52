"""The gate, which audits a candidate and its baseline, and compares the two results."""
