"""Run the command line as `python -m comet_torch`."""

from comet_torch.cli.main import entry_point

raise SystemExit(entry_point())
