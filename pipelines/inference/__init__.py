"""Using a trained model: evaluating, predicting, embedding and exporting."""
