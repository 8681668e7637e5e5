"""What the tasks that find objects share: thresholds, metrics and the review of mistakes."""
