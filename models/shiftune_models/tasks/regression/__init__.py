"""Regression: one number a sample, with an interval."""
