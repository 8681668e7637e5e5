"""Converting ordinary files to each dataset's format, and writing the built-in samples."""
