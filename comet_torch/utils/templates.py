"""The Jinja environment for the HTML and SVG templates."""

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined


def create_template_environment(*package_names: str) -> Environment:
    """Return an environment that loads from the `templates` directory of each package.

    Every value is escaped, and an undefined variable is an error.
    """
    return Environment(
        loader=ChoiceLoader([PackageLoader(name) for name in package_names]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
