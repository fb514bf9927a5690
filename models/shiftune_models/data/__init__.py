"""From users' files to batches: readers, prepared arrays, splits and augmentation."""
