import re
import shutil

import pytest
from playwright.sync_api import expect

from softgauge.workbench import worker
from softgauge.workbench.fits import WorkerProcess
from tests.workbench.user import User, csv, table

PATIENCE_MS = 90_000


@pytest.fixture
def user(tmp_path):
    user = User(tmp_path / "work")
    user.adds("plant.csv", csv(table()))
    return user


@pytest.fixture(scope="session")
def three_fits(tmp_path_factory):
    """An equation; ridge without the current; and ridge on the first rows. Each runs in this process."""
    user = User(tmp_path_factory.mktemp("fitted"))
    user.adds("plant.csv", csv(table().drop(columns="density")))
    user.adds("lab.csv", csv(table()[["time", "density"]][::15]), "lab")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(WorkerProcess, "start", lambda _, *arguments: worker.main(*arguments))
        for choices in (
            {
                "target": "density",
                "recipe": "equation",
                "budget": "quick",
                "workers": "1",
                "gains": ["flow", "falls"],
            },
            {"recipe": "ridge", "exclude": "amps <i>", "gains": []},
            {"exclude": [], "end": "2024-03-14 05:00"},
        ):
            user.posts("/define", **choices)
            user.posts("/fit/start")
    return user.workspace.folder


@pytest.fixture
def fitted(three_fits, tmp_path):
    return User(shutil.copytree(three_fits, tmp_path / "fitted"))


@pytest.fixture
def page(browser):
    """Fails its test at a script's error, at what the page's policy blocks, and at a request that leaves."""
    expect.set_options(timeout=PATIENCE_MS)
    context, faults = browser.new_context(viewport={"width": 1280, "height": 620}), []
    context.set_default_timeout(PATIENCE_MS)
    page, local = context.new_page(), re.compile(r"http://127\.0\.0\.1:|data:|blob:")
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
    page.on("request", lambda each: local.match(each.url) or faults.append(each.url))
    page.on("response", lambda each: each.status >= 500 and faults.append(each.url))
    yield page
    context.close()
    expect.set_options(timeout=None)
    assert faults == []
