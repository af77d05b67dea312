"""The user's transform: finding it, running it, and noticing when it has changed."""
