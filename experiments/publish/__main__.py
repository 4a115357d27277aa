"""Rewrite every table and figure from the committed results."""

import argparse

from experiments.publish.pages import publish

argparse.ArgumentParser(description=__doc__).parse_args()
publish()
