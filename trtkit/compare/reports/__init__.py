"""A comparison as text, HTML, JSON and JUnit XML. Each format is a module with a `render`."""
