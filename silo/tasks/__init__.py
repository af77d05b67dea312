"""Records to rows: options, and one builder per task."""
