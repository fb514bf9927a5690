"""Vectors: an array with a row of numbers for each sample."""
