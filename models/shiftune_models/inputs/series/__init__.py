"""Series: windows of a few channels in time."""
