"""Sources on the Hugging Face Hub."""
