"""What the user asked for: the spec, and the space that it spans."""
