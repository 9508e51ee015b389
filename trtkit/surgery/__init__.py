"""Change an ONNX model on request, and leave the rest of it as it is."""
