"""Take a TensorFlow or ONNX model to TensorRT, and prove that the answers are still right."""

import lazy_loader

# The public names are listed in __init__.pyi. Each is imported when it is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
