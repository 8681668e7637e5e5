"""Parsing the cells of lists and tables into classes, tags, values and points."""
