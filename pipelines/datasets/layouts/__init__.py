"""Finding the examples in a root: in folders, lists, tables or shards."""
