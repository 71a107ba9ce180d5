"""The shell of every report: one HTML file that holds its styles, its script and its charts' data.

A page's template extends `base.html`, fills the blocks `title` and `body`, and places a chart with
`{{ draw(chart, "what it shows") }}`. The workbench's templates can do the same.
"""

from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
from markupsafe import Markup, escape

from softgauge.core.errors import SETTING, UserError
from softgauge.core.settings import with_flags
from softgauge.core.storage import file_contains, refuse_to_replace
from softgauge.core.text import counted
from softgauge.core.words import fixed, number, setting_text, share, signed, with_unit

if TYPE_CHECKING:
    from softgauge.report.charts import Chart

LOOK = Path(__file__).parent / "templates" / "look.css"
"""The style sheet that the reports, the workbench and the operator page share."""
CHART_SCRIPT = LOOK.with_name("chart.js")
"""The script that draws the charts of all three."""
PAGE_MARK = b"<footer>Written by softgauge"
"""Every report holds these bytes, so that a file of the user's own is never taken for one."""


def render_page(template: str, **context: Any) -> str:
    """Fills a template from `report/templates`."""
    return make_environment("softgauge.report").get_template(template).render(context)


def check_page_output(path: Path, title: str, overwrite: bool) -> None:
    """Refuses a path that is no page, or that holds anything but a report whose title ends in `title`."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"`out=` {path} must name a page.", "Give a name that ends in .html.")
    refuse_to_replace(path, "out", overwrite, file_contains(PAGE_MARK, f"{title}</title>".encode()))


def draw(chart: "Chart", description: str) -> Markup:
    """The element in which `chart.js` draws the chart. The description is for screen readers."""
    element = Markup(
        '<softgauge-chart class="chart" role="figure" aria-label="{}" data-chart="{}"></softgauge-chart>'
    )
    return element.format(description, chart.json())


def with_settings(message: str) -> Markup:
    """A message with its settings in plain words, since a page's reader may never use the command line."""
    parts = SETTING.split(message)
    html = escape(parts[0])
    for name, value, text_after in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        flag, space, argument = with_flags(f"`{name}={value}`").removeprefix("--").partition(" ")
        words = flag.replace("-", " ") + space + argument
        html += Markup('<i data-setting="{}">{}</i>{}').format(name, words, text_after)
    return html


@cache
def make_environment(*packages: str) -> jinja2.Environment:
    """The environment of these packages' templates. It escapes users' text, and has filters for numbers."""
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([*map(jinja2.PackageLoader, packages)]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = number, fixed, signed, share, counted, with_unit, setting_text, with_settings
    environment.filters |= {function.__name__: function for function in filters}
    environment.globals.update(draw=draw, version=version("softgauge"))
    return environment
