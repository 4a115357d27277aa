"""Estimates of accuracy and prevalence, and statistical tests, as functions of arrays."""
