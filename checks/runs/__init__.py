"""What the commands and the Python API do: audit, gate, describe."""
