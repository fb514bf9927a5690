"""Multi-label classification: any number of labels may apply to a sample."""
