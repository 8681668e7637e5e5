"""`pipelines serve`: a loaded model behind HTTP. It needs the `serve` extra."""
