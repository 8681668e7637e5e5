"""The machinery that datasets share: from the files under a root to a table of examples."""
