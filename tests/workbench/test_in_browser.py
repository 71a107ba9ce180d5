"""What only a browser can get wrong."""

import threading

import pytest
import uvicorn
from playwright.sync_api import expect

from softgauge.live.service import listen
from softgauge.workbench.app import make_app
from tests.workbench.user import csv, enter, press, table


@pytest.fixture
def url(user):
    with listen("127.0.0.1", 0) as listener:
        server = uvicorn.Server(uvicorn.Config(make_app(user.workspace.folder), log_config=None, ws="none"))
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = server.force_exit = True
        thread.join()


def test_a_double_click_removes_one_file(page, user, url):
    user.adds("second.csv", csv(table(50)))
    page.goto(f"{url}/data")
    page.get_by_label("Remove plant.csv").dblclick(delay=150)  # Slow enough for the page to change between.
    page.get_by_role("link", name="2 Look").click()
    page.wait_for_url("**/look*")
    assert [file.name for file in user.workspace.training.of("exports")] == ["second.csv"]


def test_rows_are_typed_straight_through_and_nothing_unsaved_looks_saved(page, user, url):
    user.posts("/define", target="density", gains=["flow", "falls"])
    page.goto(f"{url}/define")
    page.get_by_label("Derived tags, row 1: Name").click()
    for text in "ratio", "flow / level":
        page.keyboard.type(text, delay=20)
        page.keyboard.press("Tab")
    page.get_by_label("Leave out: ratio").check()
    enter(page, "Derived tags, row 2: Name", "ratio")
    press(page, "Fit the sensor")
    expect(page.locator("#c-derived .unsaved")).to_contain_text("Two rows are for 'ratio'")
    expect(page.locator("#starting")).to_contain_text("is not saved")
    enter(page, "Derived tags, row 2: Name", "")

    page.route("**/define", lambda route: route.abort())
    enter(page, "Target", "amps <i>")
    expect(page.locator(".field:has(#c-target) .unsaved")).to_contain_text("does not answer")
    assert user.workspace.target == "density"
    page.unroute("**/define")
    expect(page.get_by_label("Gain signs, row 1: Tag")).to_have_value("")
    expect(page.locator("#starting .outcome")).to_be_empty()
    expect(page.locator(".field:has(#c-target) .unsaved")).to_be_empty()
    assert user.workspace.choices() == {
        "target": "amps <i>",
        "derived": {"ratio": "flow / level"},
        "exclude": ["ratio"],
    }
