"""Writing a trained model for use elsewhere: one file a format."""
