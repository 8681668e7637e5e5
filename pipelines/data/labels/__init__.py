"""From the cells of lists and tables to classes, tags, values and points."""
