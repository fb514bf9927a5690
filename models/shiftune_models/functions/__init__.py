"""Searching and running a user's own training function."""
