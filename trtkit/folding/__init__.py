"""Infer the shapes in an ONNX model, those of its TensorFlow nodes too, and fold its constants."""
