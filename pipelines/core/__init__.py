"""What every other package speaks in: errors, fields, the schema and settings."""
