"""Reading and decoding a head's raw tensors, as ONNX operators."""
