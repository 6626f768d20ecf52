"""What both commands share: worker pools, whole-or-nothing output, typed TOML, exit codes."""
