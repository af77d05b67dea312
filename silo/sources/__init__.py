"""Bytes to records: inputs, and one file per format."""
