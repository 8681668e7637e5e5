"""The annotation columns of the table of examples: boxes, masks and points."""
