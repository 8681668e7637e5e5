"""Layouts: the code that finds the examples under a root, in folders, lists, tables or shards."""
