"""Layouts find the examples under a root: in folders, lists, tables or shards."""
