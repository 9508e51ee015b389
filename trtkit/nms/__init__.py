"""Non-maximum suppression as one op of fixed output size, and the ways to spell it out in standard ONNX."""
