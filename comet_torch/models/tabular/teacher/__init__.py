"""The teacher: an in-context classifier, pretrained on synthetic partly labeled tables.

Shapes are written with B tables, D columns and N rows. A table's *context* is its L labeled rows
followed by unlabeled ones, M in all. A *query* is any other row, and affects only its own logit.

The constants in these modules are part of the architecture: trained weights depend on them.
"""

# The most labels in one context. The network was trained on up to 320, still beats the ensemble at
# this many, and takes cubic time. Beyond it, the teacher's weight in the blend falls.
MAX_CONTEXT_LABELS = 1000
