"""The page in a real Chromium, with no network."""

import re
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

import softgauge
from softgauge.report.files import write_report
from softgauge.report.summary import summarise
from tests import plants

TREND_RANGE = "document.querySelector('.chart').range"


@pytest.fixture
def show(browser, tmp_path):
    """Opens a summary's page, and afterwards fails on any request, dialog or console message."""
    contexts, troubles = [], []

    def opened(summary, width, touch=False):
        contexts.append(browser.new_context(offline=True, timezone_id="Australia/Perth", has_touch=touch))
        address, page = write_report(summary, tmp_path).as_uri(), contexts[-1].new_page()
        page.set_viewport_size({"width": width, "height": 1100})
        page.on("request", lambda request: request.url == address or troubles.append(request.url))
        page.on("console", lambda message: troubles.append(message.text))
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
        page.goto(address)
        page.wait_for_selector("body[data-drawn]")
        return page

    yield opened
    for context in contexts:
        context.close()
    assert troubles == []


def places(page, *shares):
    area = page.locator(".lane > svg").first
    area.scroll_into_view_if_needed()
    box = area.bounding_box()
    return [{"x": box["x"] + share * box["width"], "y": box["y"] + box["height"] / 2} for share in shares]


def drag(page, start, end):
    one, other = places(page, start, end)
    page.mouse.move(**one)
    page.mouse.down()
    page.mouse.move(**other, steps=3)
    page.mouse.up()
    return page.evaluate(TREND_RANGE)


def test_names_stay_text_and_the_trend_can_be_explored(show, awkward):
    page = show(awkward, 1100)
    trend = page.locator(".chart").first
    expect(page.locator("h1")).to_have_text(f"Soft sensor for {awkward.sensor.target}")
    expect(page.locator(".verdict")).to_have_text(awkward.verdict.text)
    expect(trend.locator(".lane b").first).to_have_text(f"{awkward.sensor.target} ({awkward.sensor.unit})")
    expect(page.locator("img, h1 b, td i")).to_have_count(0)
    assert all(tag in page.inner_text("main") for tag in awkward.inputs)

    # The test period is 20:00 on 22 June to 23:19, and then 100 days later: times as written, gap closed.
    expect(trend.locator(".ticks")).to_have_text(re.compile("^20:002024-06-22.*2024-10-01"))
    opening = page.evaluate(TREND_RANGE)
    zoomed = drag(page, 0.3, 0.4)
    expect(trend.locator(".ticks text").first).to_contain_text("21:3")
    trend.locator(".lane > svg").first.hover()
    expect(trend.locator(".tooltip")).to_have_text(
        re.compile(r"2024-06-22 21:\d\d:00 .*Measured: \d.*Error: ")
    )

    page.get_by_role("button", name="All data").click()
    expect(trend.locator(".ticks")).to_contain_text("2024-03-14")
    page.get_by_role("button", name="Test period").click()
    expect(page.get_by_role("button", name="Test period")).to_have_attribute("aria-pressed", "true")
    assert page.evaluate(TREND_RANGE) == opening
    assert drag(page, 0.3, 0.4) == pytest.approx(zoomed, abs=60_000)
    page.get_by_label("With lab results").check()
    expect(trend.locator(".chart-legend")).to_contain_text("Estimate with lab correction")
    trend.get_by_role("switch", name="Measured").click()
    expect(trend.locator(".lane [data-name=Measured]")).to_have_count(0)
    with page.expect_download() as download:
        page.get_by_role("button", name="Save image").first.click()
    assert download.value.path().stat().st_size > 20_000


def test_a_searched_fit_shows_every_plot_within_a_phone_s_width(show, plant_fit):
    learned = replace(plant_fit.learned, dropout_sweep={0.1: 0.3, 0.2: 0.25, 0.3: 0.4})
    page = show(
        summarise(
            replace(plant_fit.assessment, other_warnings=("Mind the gap.",)),
            replace(plant_fit, learned=learned),
        ),
        380,
    )
    expect(page.locator(".next + .warning")).to_contain_text("Mind the gap.")
    expect(page.locator(".chart:has(.lane [data-name])")).to_have_count(6)
    expect(page.locator("main")).to_contain_text("refitted with the same tags and settings")
    assert page.evaluate("document.documentElement.scrollWidth") == 380


def test_the_report_prints_whole(show, awkward):
    page = show(awkward, 1100)
    page.emulate_media(media="print")
    assert page.evaluate("[...document.querySelectorAll('table')].every(t => t.offsetWidth <= 680)")
    assert page.pdf(format="A4").count(b"/Type /Page\n") >= 4


def test_a_finger_zooms_to_every_point_and_an_outlier_flattens_nothing(show, plant_fit):
    frame = plants.later(plants.plant(12_000, seed=1))
    frame.loc[6000:6004, "density"] = 99
    frame.loc[2000:2200, ["current", "flow", "level"]] = np.nan
    page = show(softgauge.evaluate(plant_fit.sensor, frame.drop(range(9000, 9100))).summary, 380, touch=True)
    expect(page.locator("#trend .chart-legend")).to_contain_text("Inputs lost")
    expect(page.locator("#trend .chart-legend")).to_contain_text("No data")
    ticks = [*map(float, page.locator("#trend text[text-anchor=end]").all_text_contents())]
    assert -20 < min(ticks) < max(ticks) < 50
    assert set(page.locator("#trend .off-scale").all_text_contents()) == {"▲", "▼"}
    expect(page.locator(".worst tbody tr").first).to_contain_text("99.00")

    session, path = page.context.new_cdp_session(page), places(page, 0.3, 0.35, 0.38, 0.4)
    for kind, points in ("Start", path[:1]), *(("Move", [each]) for each in path[1:]), ("End", []):
        session.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
    page.wait_for_function(f"() => {TREND_RANGE}[0] > 0")
    left, right = page.evaluate(TREND_RANGE)
    assert (right - left) / 60_000 == pytest.approx(1200, rel=0.05)
    for lane in page.locator("#trend .lane").all():
        outline = lane.locator("path.line").last.get_attribute("d")
        assert outline.count("L") == pytest.approx((right - left) / 60_000, abs=3)

    page.locator(".worst a").first.click()
    assert np.mean(page.evaluate(TREND_RANGE)) == pytest.approx(6003 * 60_000, abs=180_000)
