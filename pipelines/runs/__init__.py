"""A training job in its folder, and a sweep of such jobs."""
