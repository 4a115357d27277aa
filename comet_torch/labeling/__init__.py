"""The labeling workflows: batch runs, interactive sessions, and prediction with a saved model."""
