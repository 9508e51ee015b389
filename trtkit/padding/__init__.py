"""Give tensors whose length depends on the data a fixed size, and carry the real length beside them."""
