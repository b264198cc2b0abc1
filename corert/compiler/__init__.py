"""ONNX -> Program: translate the ops, rewrite the graph, and show what may be batched."""
