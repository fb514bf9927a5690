"""Turning what earlier releases stored into today's form, as it is opened. Nothing else knows of versions."""
