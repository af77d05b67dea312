"""The published rules of quality: Gopher's, C4's and FineWeb's, with the thresholds of each language."""
