"""What a prepared folder holds, and how its manifest is read and checked."""
