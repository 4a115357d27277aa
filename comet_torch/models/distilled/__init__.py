"""The distilled model: a small student in plain arrays, which predicts without torch.

Saved files depend on every number and rule of inference, so a change needs a new format version.
"""
