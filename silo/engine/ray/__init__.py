"""Spans as Ray tasks. Nothing here is imported by a local run."""
