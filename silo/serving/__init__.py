"""Records to batches in memory, prepared as a model's training data was, and its outputs back to predictions."""
