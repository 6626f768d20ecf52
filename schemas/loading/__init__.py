"""The validated loaders."""
