"""Training on a few target labels, on top of a model that was made without them."""
