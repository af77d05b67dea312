"""Shards to batches: datasets, order, collators and the loader."""
