"""What every route needs: the workbench, what was posted, and a page or a part of one to answer with."""

import os
import re
import shlex
import zlib
from functools import cache, partial
from typing import Annotated, Any

import jinja2
from fastapi import APIRouter, Body, Depends, Request
from fastapi.responses import HTMLResponse, Response
from markupsafe import Markup

from softgauge.core.errors import SETTING, Question, UserError
from softgauge.core.settings import with_flags
from softgauge.report.page import make_environment
from softgauge.workbench import controls
from softgauge.workbench.controls import CONTROLS, Form, label_of, offered_message
from softgauge.workbench.findings import Workbench
from softgauge.workbench.workspace import Workspace

router = APIRouter()
"""The `step_` modules add their routes to this, with the two decorators below."""
get = router.get
post = partial(router.post, status_code=204)
"""For a route that changes something. If it returns nothing, the browser draws its page again."""


def _workbench(request: Request) -> Workbench:
    return request.app.state.workbench


Bench = Annotated[Workbench, Depends(_workbench)]
Posted = Annotated[dict[str, list[str]], Body()]
"""A route's `Form`."""


def field(form: Form, name: str) -> str:
    """The text that was posted for a single field, or nothing."""
    return next(iter(form.get(name, ())), "").strip()


def render(workspace: Workspace, template: str, status: int = 200, **context: Any) -> HTMLResponse:
    """Fill a template. `look.html` is a page, and `look.html#trend` is a macro of `parts/look.html`."""

    def message(text: UserError | str, with_remedies: bool = True) -> Markup:
        if isinstance(text, UserError):
            text = offered_message(text, with_remedies)
        return with_links(text.replace(f"{workspace.folder}{os.sep}", ""))

    name, _, macro = template.partition("#")
    shared = {"workspace": workspace, "message": message}
    if macro:
        module = _environment().get_template(f"parts/{name}").make_module(shared)
        return HTMLResponse(getattr(module, macro)(**context), status)
    return HTMLResponse(_environment().get_template(name).render(context | shared), status)


def refusal(workspace: Workspace, error: UserError, status: int = 422, **asked_for: str) -> HTMLResponse:
    """An error as a part of a page. `asked_for` is a question's `area` and `target`, if not Define's."""
    return render(workspace, "common.html#problem", status, error=error, **asked_for)


def go_to(url: str) -> Response:
    """An answer to a post that has the browser open another page."""
    return Response(status_code=204, headers={"location": url})


def with_links(message: str) -> Markup:
    """A message with each setting as a link to its control. One that has none is spelled as a flag."""
    html = Markup()
    done = 0
    for mark in SETTING.finditer(message):
        name, value = mark.groups()
        html += message[done : mark.start()]
        done = mark.end()
        if control := CONTROLS.get(name):
            html += Markup('<a href="{0.page}#c-{0.name}" data-control="{0.name}">{0.label}</a>').format(
                control
            )
            labels = {str(choice): label for label, choice in (control.choices or {}).items()}
            if value := value.strip('"'):
                html += Markup(" = <code>{}</code>").format(labels.get(value, value))
        else:
            html += with_flags(mark[0])
    return html + message[done:]


def command_line(*words: str) -> str:
    """A command, quoted for this machine's shell."""
    if os.name != "nt":
        return shlex.join(words)
    return " ".join(
        word if re.fullmatch(r"[\w./\\:-]+", word) else '"' + word.replace('"', '""') + '"' for word in words
    )


@cache
def _environment() -> jinja2.Environment:
    environment = make_environment("softgauge.workbench", "softgauge.report")
    environment.globals["controls"] = controls
    environment.tests["question"] = lambda error: isinstance(error, Question)
    environment.filters["checksum"] = lambda text: zlib.crc32(text.encode())
    environment.filters["label"] = label_of
    return environment
