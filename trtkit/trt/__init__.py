"""All that imports TensorRT or CUDA."""
