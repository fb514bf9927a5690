"""Turning what earlier releases stored of a search into what this one stores."""
