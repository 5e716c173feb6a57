"""Fills in the templates of this package. A page extends frame.html."""

import functools

import jinja2
from markupsafe import Markup

from .text import printable


def fill(template: str, **values: object) -> Markup:
    """Every value is shown as text, unless it is `Markup`."""
    return Markup(printable(_environment().get_template(template).render(values)))


@functools.cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("harness.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
