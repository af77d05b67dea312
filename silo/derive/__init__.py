"""From a dataset to another, or to files for other programs."""
