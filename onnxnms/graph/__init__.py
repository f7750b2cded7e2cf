"""The parts that `onnxnms.definition` is made of."""
