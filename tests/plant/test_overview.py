"""The overview page, in Chromium at a phone's width."""

import pandas as pd
from playwright.sync_api import expect

from softgauge.core.times import SECOND
from tests.live.rig import StepPace, listening, ok, samples
from tests.live.test_live_page import page  # noqa: F401

MARKUP = "<b>t</b>/h"


def test_the_worst_comes_first_and_each_row_leads_to_its_page(folder, frame, page):  # noqa: F811
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    rows = samples(frame[:210], "Z")
    pace = StepPace(int(pd.Timestamp(rows[-1]["time"]).timestamp()) * SECOND)
    with listening(folder, f'[sensors.dry_tph]\nhigh = 1\nunit = "{MARKUP}"', pace) as client:
        ok(client.post("/sensors/density/labs", json={"sampled_at": rows[50]["time"], "value": 31.5}))
        present = {each["name"]: each for each in ok(client.post("/samples", json=rows))}
        page.goto(str(client.base_url))
        names = page.locator("#overview .name a")
        expect(names).to_have_text(["flocculant_gpt", "dosed", "dry_tph", "density", "feed"])
        dose, _, dry, density, _ = page.locator("#overview tbody tr").all()
        expect(dose.locator(".state")).to_have_text("badmissing: flocculant_kgh")
        expect(dry).to_contain_text(f"{present['dry_tph']['estimate']:.0f} {MARKUP}")
        expect(dry.locator(".alarms")).to_contain_text("May go above 1")
        expect(dry.locator(".total")).to_contain_text("since")
        expect(density.locator(".result")).to_contain_text("31.5")
        expect(density.locator(".error")).to_contain_text("RMSE on 1 result")
        expect(density.locator(".spark path")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

        dry.get_by_role("link").click()
        expect(page.locator("#expression")).to_have_text("dry_tph = dry_tph(density, feed, 2.7)")
        expect(page.locator("#totals")).to_contain_text("This shift")
        expect(page.get_by_text("Enter result")).to_be_hidden()
        page.locator("#warning-form").get_by_label("Your name").fill("Ana")
        page.get_by_role("button", name="Acknowledge").click()
        expect(page.locator("#warnings")).to_contain_text("Acknowledged by Ana")
        page.get_by_role("link", name="density", exact=True).click()
        expect(page.get_by_text("Enter result")).to_be_visible()
        page.get_by_role("link", name="Overview").click()
        expect(dry.locator(".alarms")).to_contain_text("acknowledged")
    expect(page.locator("#overview .badge.bad")).to_have_count(5)
    expect(page.locator("#overview .value strong")).to_have_text(["–"] * 5)
    assert errors == []
