"""The comet-torch command, with one module per subcommand."""
