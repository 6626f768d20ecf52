"""Match the rows, conformers and findings of a candidate with those of its baseline."""
