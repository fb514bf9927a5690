"""Images: folders, manifests and arrays of them."""
