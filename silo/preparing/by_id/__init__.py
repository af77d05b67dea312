"""Questions that are joined to a corpus by ids. The corpus is prepared first, as a dataset inside the output."""
