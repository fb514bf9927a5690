"""Judging a model without target labels."""
