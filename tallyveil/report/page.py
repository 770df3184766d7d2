"""Render a template as one self-contained page. Every value is escaped unless it is marked as markup."""

from functools import cache

import jinja2


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("tallyveil.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render(template: str, /, **values: object) -> str:
    """`template` is a file in this package that extends `base.html`."""
    return _environment().get_template(template).render(values)
