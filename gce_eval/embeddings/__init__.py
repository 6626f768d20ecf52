"""From a user's files to checked rows in the order of the dataset."""
