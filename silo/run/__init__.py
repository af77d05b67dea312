"""Spans to shards: splitting, staging and the worker pool."""
