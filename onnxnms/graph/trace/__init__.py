"""A little language that records ONNX operators as Python calls them."""
