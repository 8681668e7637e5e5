"""Makes a dataset's batches. Each depends only on the data, the config, the seed and the step."""
