"""Say what a file holds."""
