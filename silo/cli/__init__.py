"""The silo-prep command."""
