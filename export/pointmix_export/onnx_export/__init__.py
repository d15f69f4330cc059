"""Export of torch networks to ONNX graphs, with parity checks and reduced precision."""
