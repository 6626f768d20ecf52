"""The engine declares, plans and runs checks, and collects their findings. It contains no check itself."""
