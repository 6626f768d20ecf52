"""Utilities that both commands share: worker pools, atomic output, typed TOML and exit codes."""
