"""Objects in S3 and GCS."""
