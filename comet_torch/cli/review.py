"""Label rows one by one in your browser, while a model is refitted in the background."""

import argparse
import sys

from comet_torch.cli.arguments import print_output
from comet_torch.cli.label import add_labeling_arguments, build_label_options
lazy from comet_torch.labeling.session import open_session
lazy from comet_torch.labeling.web.server import serve_review_page

_MAX_PORT = 65_535


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `review`."""
    add_labeling_arguments(parser)
    parser.add_argument("--no-browser", action="store_true", help="only print the page's address")
    parser.add_argument("--port", type=int, default=0, metavar="N", help="default: any free one")


def run_command(args: argparse.Namespace) -> None:
    """Serve the review page until it is stopped, and print the summary of its last output."""
    if not 0 <= args.port <= _MAX_PORT:
        raise ValueError(f"--port must be between 1 and {_MAX_PORT}, got {args.port}")
    with open_session(args.file, args.target, build_label_options(args)) as session:
        if summary := serve_review_page(session, args.port, not args.no_browser, _print_address):
            print_output(str(summary))


def _print_address(address: str) -> None:
    """Print the page's `address` to stdout, and how to stop to stderr."""
    print_output(address)
    hint = "Every answer is saved. Finish on the page, or stop with Ctrl-C and go on later."
    print(hint, file=sys.stderr)
