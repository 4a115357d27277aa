"""Column type inference, parsing, targets and feature encoding."""
