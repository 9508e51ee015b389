"""Put a converted graph to work: on a Triton server, or inside TensorFlow code."""
