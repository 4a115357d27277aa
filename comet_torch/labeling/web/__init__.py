"""The review page, which presents a `LabelingSession`."""
