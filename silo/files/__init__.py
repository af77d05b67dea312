"""Files by name, on a disk, in a bucket or on the hub. Nothing here knows what a dataset is."""
