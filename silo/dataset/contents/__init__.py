"""What stored records say: their parts as ids and as words, and the groups that a split keeps together."""
