"""Read, freeze and export TensorFlow models. Only `graph` imports without TensorFlow."""
