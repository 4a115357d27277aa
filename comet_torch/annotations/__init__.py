"""Annotations: the labels of a table with their provenance, and the files that store them."""
