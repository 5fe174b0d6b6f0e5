"""Export of classifiers as ONNX graphs that take four-vectors."""
