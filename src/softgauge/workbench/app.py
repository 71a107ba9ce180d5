"""The workbench as a server on loopback, behind the operator page's guard."""

import hmac
import secrets
import webbrowser
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from signal import SIGTERM, default_int_handler, signal
from typing import get_args

import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import RedirectResponse, Response
from starlette.datastructures import MutableHeaders
from starlette.middleware.base import RequestResponseEndpoint

from softgauge.core.errors import UserError
from softgauge.core.storage import locked
from softgauge.live.app import page_files
from softgauge.live.config import Http
from softgauge.live.guard import Guard, Token, read_tokens
from softgauge.live.service import listen
from softgauge.plant.description import plant_folder
from softgauge.report.page import LOOK
from softgauge.workbench import step_data, step_fit, step_live, step_look, step_plant, step_use  # noqa: F401
from softgauge.workbench.findings import Workbench
from softgauge.workbench.fits import resume_last_run, stored_fits
from softgauge.workbench.pages import Bench, Posted, field, go_to, refusal, render, router
from softgauge.workbench.serving import SIGN_OFF_S
from softgauge.workbench.upgrade import upgrade
from softgauge.workbench.workspace import Area, Workspace

_HERE = Path(__file__).parent
_SIGN_IN = "/page/sign-in"
"""The guard lets anyone see what is under /page."""


def make_app(folder: Path, tokens: Sequence[Token] = ()) -> FastAPI:
    """The app for a folder, which is upgraded first. With tokens, a user must sign in with one of them."""
    bench = Workbench(folder)
    upgrade(bench)
    app = FastAPI(openapi_url=None)
    app.state.workbench = bench
    app.add_middleware(Guard, tokens=tokens)
    if tokens:
        _add_sign_in(app, tokens)
    app.include_router(router)
    static_files = page_files(LOOK.with_name("page.css"), _HERE / "templates/bars.css", *_HERE.glob("page/*"))
    app.add_api_route("/page/{file}", static_files)

    @app.exception_handler(UserError)
    @app.exception_handler(OSError)
    def refuse(request: Request, error: Exception) -> Response:
        if not isinstance(error, UserError):
            error = UserError(
                f"{error}.", "Close the file if it is open elsewhere, or make room on the disk."
            )
        if _wants_whole_page(request):
            return render(bench, "problem.html", 422, error=error, step=request.url.path.split("/")[1])
        return refusal(bench, error)

    @app.get("/")
    def home() -> Response:
        if plant_folder(folder):
            return RedirectResponse("/plant")
        return RedirectResponse("/fit" if stored_fits(bench) else "/data")

    return app


def _wants_whole_page(request: Request) -> bool:
    return "text/html" in request.headers.get("accept", "")


def _add_sign_in(app: FastAPI, tokens: Sequence[Token]) -> None:
    """The guard wants a token in a header, which a link cannot carry, so signing in gives a cookie.

    Browsers send a cookie to every port of its host. It therefore holds not the token but a session key,
    which ends with this workbench.
    """
    sessions = {secrets.token_urlsafe(): token for token in tokens}

    def cookie_name(request: Request) -> str:
        return f"softgauge-{request.scope['server'][1]}"

    @app.middleware("http")
    async def before_the_guard(request: Request, call_next: RequestResponseEndpoint) -> Response:
        if token := sessions.get(request.cookies.get(cookie_name(request), "")):
            MutableHeaders(scope=request.scope)["authorization"] = f"Bearer {token.secret}"
        elif request.method == "GET" and _wants_whole_page(request):
            request.scope["path"] = _SIGN_IN
        return await call_next(request)

    @app.get(_SIGN_IN)
    def page(bench: Bench) -> Response:
        return render(bench, "sign_in.html")

    @app.post(_SIGN_IN)
    def sign_in(request: Request, form: Posted) -> Response:
        for key, token in sessions.items():
            if hmac.compare_digest(field(form, "token").encode(errors="replace"), token.secret.encode()):
                response = go_to("/")
                # Not strict, since a report's page is in a sandbox, and its links count as another site's.
                response.set_cookie(cookie_name(request), key, httponly=True, samesite="lax")
                return response
        raise UserError("That token is wrong.")


def run_workbench(folder: Path, port: int, open_browser: bool) -> None:
    """Serve until Ctrl+C, which also ends all that it started. A fit that is cut short goes on next time."""
    folder = folder.resolve()
    workspace = Workspace(folder)
    with locked(folder, "workbench", "folder"), listen("127.0.0.1", port) as listener:
        config = uvicorn.Config(
            make_app(folder, read_tokens(Http())),
            log_level="warning",
            lifespan="off",
            ws="none",
            server_header=False,
            limit_concurrency=400,
            timeout_graceful_shutdown=2,
        )
        for area in get_args(Area):
            workspace.user_files(area).drop_unfinished_uploads()
        with suppress(UserError):  # Its files have changed. The page says so when it is resumed by hand.
            resume_last_run(workspace)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        print(f"The workbench for {folder} is at {url}\nCtrl+C stops it.", flush=True)
        if open_browser:
            webbrowser.open(url)
        signal(SIGTERM, default_int_handler)
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])
        for fit in stored_fits(workspace):
            if fit.service_process.running:
                print(f"Stopping the live fit {fit.number}. Its page Go live says how to run it for good.")
            fit.service_process.stop(SIGN_OFF_S)
            fit.process.stop()
