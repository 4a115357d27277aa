"""The entry point: parse the command line, run a subcommand, and print an error as one line."""

import argparse
import gc
import signal
import sys
from collections.abc import Sequence

from comet_torch import __version__
from comet_torch.cli import collect, compare, demo, evaluate, label, predict, review, train

_GC_THRESHOLD = 100_000  # Allocations between collections. Python's default is 700 or 2,000.
# Each module is named for its command, and its docstring is the help text. It defines
# `add_arguments` and `run_command`, and imports slow libraries lazily.
_COMMAND_MODULES = (demo, label, review, predict, evaluate, collect, train, compare)


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of all subcommands. It sets `run_command` to the chosen one's function."""
    description = "Label a table from about 100 labeled rows."
    parser = argparse.ArgumentParser(prog="comet-torch", description=description)
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for module in _COMMAND_MODULES:
        name = module.__name__.rpartition(".")[2]
        subparser = subparsers.add_parser(name, help=module.__doc__, description=module.__doc__)
        subparser.set_defaults(run_command=module.run_command)
        module.add_arguments(subparser)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, and return its exit status."""
    args = build_parser().parse_args(argv)
    try:
        args.run_command(args)
    except (ValueError, OSError) as error:
        print(f"comet-torch: error: {' '.join(str(error).splitlines())}", file=sys.stderr)
        return 1
    except MemoryError:
        print("comet-torch: error: out of memory; use fewer rows or columns", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("comet-torch: interrupted", file=sys.stderr)
        return 130
    return 0


def entry_point() -> int:
    """Run `main` as a program, with process-wide settings for signals and garbage collection."""
    # SIGTERM then cleans up like Ctrl-C, and leaves no temporary file.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Scanning torch's and scikit-learn's objects, as they load and at exit, would take a second.
    # `label` fits once, so it leaves little garbage, and need not scan at all.
    gc.set_threshold(0 if sys.argv[1:2] == ["label"] else _GC_THRESHOLD)
    status = main()
    if "triton" not in sys.modules:  # Training loads it, and it would report its objects as leaked.
        gc.freeze()
    return status
