"""`pipelines embed pick=`: choosing the images that are most worth labelling next."""
