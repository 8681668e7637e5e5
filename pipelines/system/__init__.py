"""Files, threads, signals and TensorFlow's start."""
