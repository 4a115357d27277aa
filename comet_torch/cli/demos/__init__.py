"""The support tickets that `comet-torch demo` classifies.

A language model wrote `tickets.csv`, with 30 tickets for each class, so they are model-labeled.
They are cleaner than real ones. No ranker was trained on them, but they were inspected when its
training tasks were designed.
"""
