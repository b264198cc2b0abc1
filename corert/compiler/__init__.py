"""ONNX -> Program: read the file, translate its ops, rewrite the graph, prove what may be batched."""
