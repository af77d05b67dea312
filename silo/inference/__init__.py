"""A trained model's way through the data, and back out: vectors, rankings and predictions."""
