"""Making sense of tables. It needs the `tables` extra, so it is imported only when used."""
