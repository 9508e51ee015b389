"""Load, freeze and export TensorFlow models. Only `loaders` and `graph` import without TensorFlow."""
