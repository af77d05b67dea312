"""Spans to shards: splitting, staging, the executors, and the reuse of earlier work."""
