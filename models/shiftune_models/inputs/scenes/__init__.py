"""Scenes: whole pictures, whose labels are masks or boxes."""
