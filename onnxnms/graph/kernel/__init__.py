"""Suppression as ONNX operators."""
