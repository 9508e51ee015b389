"""Find the nodes at fault: by their precision, layer by layer, or by cutting the model down."""
