"""The first reading for `repeated-lines`, which finds the lines that are copies of earlier ones."""
