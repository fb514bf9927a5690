"""A trained model: its folder, its predictions, its evaluation and its ONNX."""
