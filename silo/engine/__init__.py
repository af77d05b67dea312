"""Runs any stage over spans of work. It knows nothing of text."""
