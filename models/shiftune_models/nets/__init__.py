"""Networks: backbones, normalisation, heads and gradient reversal."""
