"""The code that all datasets share. It turns the files under a root into a table of examples."""
