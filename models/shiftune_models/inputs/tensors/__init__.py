"""Tensors: files of any other kind, read as a user's own loop would read them, for a model of their own."""
