"""The search for records that quote a test set, by normalised words."""
