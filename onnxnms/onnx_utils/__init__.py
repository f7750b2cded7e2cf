"""Walking, naming and editing any ONNX graph. Nothing here knows of detectors."""
