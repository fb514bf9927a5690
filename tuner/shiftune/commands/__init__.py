"""The public functions. Each wires together the layers below."""
