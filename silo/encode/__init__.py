"""Text to ids: tokenizers, the word cache and ragged arrays."""
