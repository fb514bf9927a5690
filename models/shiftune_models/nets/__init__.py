"""What networks share: the network itself, normalisation, heads and gradient reversal."""
