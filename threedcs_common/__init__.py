"""Plumbing that both commands share, such as their launcher, options and worker pools.

Nothing in this package knows about 3DCS. Its name is unique, so a user's own folders never hide it.
"""
