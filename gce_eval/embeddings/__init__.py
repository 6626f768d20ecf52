"""Read a user's embedding files, check them, and match their rows to the dataset's conformers."""
