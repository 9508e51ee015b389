"""Lazy recipes for models. They check their options at once, and import frameworks only when called."""
