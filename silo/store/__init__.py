"""The output folder: manifest, journal and shards."""
