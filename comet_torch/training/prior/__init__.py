"""The prior: a generator of synthetic tables, on which the teacher is trained.

A table's columns come from a random causal graph. Its label is a variable of the graph that is then
hidden, a random function of the visible columns, or a union of clusters. No real table is used. The
probabilities and ranges are estimates of what real tables are like, and were revised once after an
inspection of the tuning suite.

Tables are sampled in batches with torch's global generator. Unless a docstring says otherwise, a
tensor has the shape (n_tables, n_rows, n_columns), and size 1 on an axis along which it is shared.
Constants that start with ``_P_`` are probabilities, and pairs are the bounds of a range.
"""
