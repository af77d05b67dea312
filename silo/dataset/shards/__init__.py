"""Reads rows from the shards of one prepared folder."""
