"""Add a column of unrelated text to the tuning suite's tables, and measure the accuracy lost."""

from experiments.harness import run_stages
from experiments.text.uninformative_text import measure_uninformative_text

run_stages(__doc__, {"idle-text": measure_uninformative_text})
