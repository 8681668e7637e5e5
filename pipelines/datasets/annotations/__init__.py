"""From cells and files to classes, tags, numbers, points and masks."""
