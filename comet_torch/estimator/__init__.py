"""The scikit-learn estimator: fitting, assessment, active learning and explanations."""
