"""INT8 and FP8, as pairs of QuantizeLinear and DequantizeLinear on top of FP16."""
