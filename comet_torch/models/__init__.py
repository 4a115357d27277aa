"""The `Model` protocol, and the tabular, text and distilled models."""
