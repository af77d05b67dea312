"""Labels: their kind, their values, and the checks of their classes."""
