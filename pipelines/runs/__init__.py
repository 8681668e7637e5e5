"""Training jobs and sweeps: from a config to objects, a run folder and a trained model."""
