"""Drawing examples, predictions and charts as Pillow images."""
