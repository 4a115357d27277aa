"""The default model of a table with text: co-training on views that complement each other."""
