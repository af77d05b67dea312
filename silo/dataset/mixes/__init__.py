"""Several datasets as one: in fixed shares, in phases, and stored as a small file."""
