"""A dataset in a folder or a bucket: manifest, journal, shards and statistics."""
