"""From a model's outputs back to the records: predictions, their files and their scores."""
