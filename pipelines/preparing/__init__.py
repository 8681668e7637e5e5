"""Making each dataset's format from ordinary files."""
