"""The default model without text: a blend of the teacher and a supervised ensemble."""
