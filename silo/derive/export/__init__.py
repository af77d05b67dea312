"""A file for each format that a dataset can be written in."""
