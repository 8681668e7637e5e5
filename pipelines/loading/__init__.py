"""From a dataset to batches: a pure function of the data, the config, the seed and the step."""
