"""Jinja templates that become one offline page."""

from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from ..text import counted, duration, number, one_line, percent, visible

LONGEST_TEXT = 20_000


def render_page(template: str, **context: Any) -> str:
    """Fill in a template, named by its path inside `pcd_reports`. Every value stays text."""
    return _environment().get_template(template).render(context)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parents[1]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        counted=counted,
        duration=duration,
        grouped="{:,}".format,
        line=one_line,
        number=number,
        percent=percent,
    )
    environment.globals.update(plotly_source=_plotly_source)
    return environment


def _printable(value: object) -> str:
    return value if isinstance(value, Markup) else visible(value, LONGEST_TEXT)


def _plotly_source() -> Markup:
    return Markup((resources.files("plotly") / "package_data/plotly.min.js").read_text("utf-8"))
