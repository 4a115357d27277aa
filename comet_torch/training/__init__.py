"""Offline training: collect meta-data from datasets, and train rankers and the teacher."""
