"""Judge whether runners agree."""
