"""Precision as a graph rewrite, and its emulation on the CPU."""
