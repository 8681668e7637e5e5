"""Drawing batches, predictions and charts as Pillow images."""
