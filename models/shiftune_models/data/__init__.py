"""What every kind of input shares: samples, domains, splits, the store of arrays, and batches."""
