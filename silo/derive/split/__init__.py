"""The split whose parts stay as they are when records are added."""
