"""The child process: its messages and its memory."""
