"""Checks that run inside tests and training loops."""
