"""A folder or a bucket while it is being written."""
