"""Workers give each record keys, records with a common key are candidates, and their texts decide."""
