"""Load, save, analyse and edit ONNX models."""
