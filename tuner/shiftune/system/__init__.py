"""The machine: folders, the environment, signals, and servers that are away."""
