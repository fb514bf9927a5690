"""Choosing a checkpoint, the winner and the verdict. The only target labels here are given for that."""
