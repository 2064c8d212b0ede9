"""Models as graphs for ONNX Runtime."""
