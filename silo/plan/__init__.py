"""What the machine allows, and how to work inside it."""
