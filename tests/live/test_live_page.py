"""The operator page in Chromium."""

import shutil

import pandas as pd
import pytest
from playwright.sync_api import expect

import softgauge
from tests.live.rig import LABS, SAMPLES, TONNAGE, add_challenger, command, lab, listening, ok, samples

TOKEN = "a-token-for-this-test"
MARKUP = "<img src=x><b>impeller</b>"


@pytest.fixture
def page(browser):
    expect.set_options(timeout=20_000)
    with browser.new_page(viewport={"width": 360, "height": 844}) as page:
        page.add_init_script(  # The page would ask again only after seconds.
            "const later = setTimeout; setTimeout = (f, ms) => later(f, f.name == 'refresh' ? 250 : ms)"
        )
        yield page


def test_an_operator_on_a_phone_enters_a_result_and_sees_the_correction(folder, plant, page):
    rows, urls, errors = samples(plant[:130]), [], []
    page.on("request", lambda request: urls.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("dialog", lambda dialog: dialog.accept())
    with command(folder, TONNAGE, env={"SOFTGAUGE_TOKEN": TOKEN}) as client:
        client.headers["authorization"] = f"Bearer {TOKEN}"
        before = ok(client.post(SAMPLES, json=rows[:100]))
        page.goto(str(client.base_url))
        page.get_by_label("token").fill(TOKEN)
        page.get_by_text("Sign in").click()
        expect(page.locator("#value")).to_have_text(f"{before[-1]['estimate']:.1f}")
        expect(page.locator("#quality")).to_have_text("replay")
        expect(page.locator("#totals")).not_to_contain_text("This shift")
        expect(page.locator("#bias")).to_have_text("none")
        expect(page.locator("#basis")).to_contain_text("Solids SG 2.7")

        value = round(before[90]["estimate"] + 2, 1)
        page.get_by_label("Sampled at").fill(rows[90]["time"][:16])
        page.get_by_label("Value").fill(str(value).replace(".", ","))
        page.get_by_text("Enter result").click()
        expect(page.locator("#labs")).to_contain_text("waiting")
        after = ok(client.post(SAMPLES, json=rows[100:101]))[-1]
        assert after["estimate"] > before[-1]["estimate"] + 0.2
        expect(page.locator("#value")).to_have_text(f"{after['estimate']:.1f}")
        expect(page.locator("#bias")).to_contain_text("+")
        expect(page.locator("#trend circle.applied")).to_have_count(1)

        page.get_by_role("button", name="Correct", exact=True).click()
        page.get_by_label("Value").fill("31")
        page.get_by_text("Save correction").click()
        expect(page.locator("#labs")).to_contain_text(f"was {value:g}")
        page.get_by_role("button", name="Withdraw").click()
        expect(page.locator("#labs")).to_contain_text("withdrawn")
        assert ok(client.get(LABS)) == []

        page.get_by_label("Maintenance at").fill(rows[90]["time"][:16])
        page.get_by_label("What was done").fill(MARKUP)
        page.get_by_text("Record event").click()
        expect(page.locator("#events")).to_contain_text(MARKUP)
        with page.expect_download() as download:
            page.get_by_text("Download CSV").click()
        assert len(pd.read_csv(download.value.path())) == 101
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

        ok(client.post(SAMPLES, json=[row | {"values": {"flow_rate": 390}} for row in rows[101:]]))
        expect(page.locator("#reason")).to_contain_text("missing: pump_")
        expect(page.locator("#value")).to_have_text("–")
    expect(page.locator("#alarms")).to_contain_text("No connection to the service")
    assert all(url.removeprefix("blob:").startswith(str(client.base_url)) for url in urls)
    assert errors == []


def test_an_old_result_in_pulp_sg_in_the_repeated_hour_is_entered_shown_and_corrected(folder, plant, page):
    with listening(folder, 'timezone = "Europe/Berlin"\n' + TONNAGE) as client:
        for row in range(9):
            ok(client.post(LABS, json=lab(plant, row)))
        page.goto(str(client.base_url))
        expect(page.get_by_label("Sampled at")).to_be_visible()  # `focus` does not wait for that.
        page.get_by_label("Sampled at").focus()
        offered = pd.Timestamp(page.get_by_label("Sampled at").input_value())
        assert abs(pd.Timestamp.now("Europe/Berlin").tz_localize(None) - offered) < pd.Timedelta("2min")
        page.get_by_label("Sampled at").fill("2024-10-27T02:30")
        page.get_by_label("Value").fill("1.25")
        page.locator("[name=unit]").select_option("pulp_sg")
        page.locator("[name=span]").select_option("8h")
        page.locator("#lab-form [name=by]").fill("Ana")
        page.get_by_text("Enter result").click()
        page.get_by_text("After the clocks went back").click()
        expect(page.locator("#labs")).to_contain_text("8h composite; entered as 1.25 pulp SG; by Ana")
        page.get_by_role("button", name="Correct", exact=True).click()
        expect(page.get_by_label("Value")).to_have_value("1.25")
        page.get_by_label("Value").fill("1.26")
        page.get_by_text("Save correction").click()
        expect(page.locator("#labs")).to_contain_text("entered as 1.26 pulp SG")
        stored = ok(client.get(LABS))[0]
        assert (stored["sampled_at"], stored["span"]) == ("2024-10-27T02:30:00+01:00", "8h")
        assert stored["value"] == pytest.approx(32.77, abs=0.01)
        page.get_by_text("Newest").click()
        expect(page.locator("#labs tr")).to_have_count(8)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        page.get_by_text("Older").click()
        expect(page.locator("#labs tr")).to_have_count(2)


def test_a_swap_is_compared_first_and_a_lost_answer_is_safe_to_retry(folder, other_sensor, plant, page):
    def lose_the_answer(route):
        route.fetch()
        route.abort()

    add_challenger(folder, other_sensor)
    with listening(folder) as client:
        ok(client.post(SAMPLES, json=samples(plant[:300])))
        for row in range(20, 300, 20):
            ok(client.post(LABS, json=lab(plant, row)))
        first = ok(client.get("/sensors/density"))["sensor"]["id"]
        page.goto(str(client.base_url))
        for button, answered in ("Put in the challenger", True), ("Roll back", False):
            page.get_by_text(button).click()
            expect(page.locator("#swap-basis")).to_contain_text("14 test results")
            page.get_by_label("Why").fill(MARKUP)
            if not answered:
                page.route("**/swap?*", lose_the_answer, times=1)
                page.get_by_text(f"Put in {first}").click()
                expect(page.locator("#swap-form output")).to_contain_text("Try again; that is safe")
            page.locator("#swap-submit").click()
            expect(page.locator("#sensor-form output")).to_contain_text("is now in service")
        expect(page.locator("#events li")).to_contain_text([MARKUP] * 2)
        assert ok(client.get("/sensors/density"))["sensor"]["id"] == first
        with page.expect_download() as download:
            page.get_by_text("Download review").click()
        page.goto(shutil.copy(download.value.path(), folder / "review.html").as_uri())
        expect(page.locator("body")).to_have_attribute("data-drawn", "yes")
        expect(page.locator("main")).to_contain_text(MARKUP)


def test_a_backlog_and_a_derived_input_are_shown_for_what_they_are(
    simulated, plant, tmp_path, page, monkeypatch
):
    options = {"recipe": "lstm", "workers": 1, "network": {"units": [4], "epochs": 1}}
    softgauge.fit(simulated[:600], "feed_density", derived={"load": "pump_current / 10"}, **options).save(
        tmp_path / "density"
    )
    times = pd.date_range(
        end=pd.Timestamp.now("UTC").floor("10s") - pd.Timedelta("3h"), periods=30, freq="10s"
    )
    monkeypatch.setenv("SOFTGAUGE_READ_TOKEN", TOKEN)
    monkeypatch.setenv("SOFTGAUGE_TOKEN", TOKEN * 2)
    with listening(tmp_path / "density") as client:
        client.headers["authorization"] = f"Bearer {TOKEN * 2}"
        ok(client.post(SAMPLES, json=samples(plant[:30].assign(time=times))))
        page.goto(str(client.base_url))
        page.get_by_label("token").fill(TOKEN)
        page.get_by_text("Sign in").click()
        expect(page.locator("#quality")).to_have_text("not current")
        expect(page.locator("#alarms")).to_contain_text("The samples are 3 h behind")
        expect(page.locator("#inputs tr", has_text="load")).to_contain_text(
            f"{plant.pump_current[29] / 10:.4g}"
        )
        expect(page.get_by_text("Enter result")).to_be_hidden()


def test_a_result_that_looks_mistyped_counts_once_it_is_confirmed(folder, live_sensor, plant, page):
    rows, plain = samples(plant[:130]), live_sensor.predict(plant[:130]).estimate
    page.on("dialog", lambda dialog: dialog.accept())
    with listening(folder) as client:
        ok(client.post(SAMPLES, json=rows[:100]))
        ok(client.post(LABS, json=lab(plant, 90, 2.2 * plain[90])))
        ok(client.post(LABS, json={"sampled_at": "2024-01-01T00:00:00", "value": 33.0}))
        assert ok(client.post(SAMPLES, json=rows[100:110]))[-1]["estimate"] < plain[109] + 1
        assert client.post(f"{LABS}/2/confirmation", json={}).status_code == 409
        page.goto(str(client.base_url))
        page.get_by_role("button", name="Confirm").click()
        expect(page.locator("#labs")).to_contain_text("confirmed by this computer")
        assert len(ok(client.post(f"{LABS}/1/confirmation", json={}))["trail"]) == 2
    with listening(folder) as client:
        assert ok(client.post(SAMPLES, json=rows[110:]))[-1]["estimate"] > 1.5 * plain[129]
        assert [each["status"] for each in ok(client.get(LABS))] == ["rejected", "applied"]


def test_typing_outlasts_other_actions_but_not_a_sign_out(folder, plant, page, monkeypatch):
    monkeypatch.setenv("SOFTGAUGE_TOKEN", TOKEN)
    page.on("dialog", lambda dialog: dialog.accept())

    def sign_in():
        page.get_by_label("token").fill(TOKEN)
        page.get_by_text("Sign in").click()

    with listening(folder) as client:
        client.headers["authorization"] = f"Bearer {TOKEN}"
        ok(client.post(SAMPLES, json=samples(plant[:100])))
        for row in range(30, 80, 5):
            ok(client.post(LABS, json=lab(plant, row) | {"span": "4min" if row == 75 else "0s"}))
        ok(client.post("/sensors/density/maintenance", json={"at": "2021-03-01T08:00", "note": "impeller"}))
        page.goto(str(client.base_url))
        sign_in()
        expect(page.locator("#trend line.composite")).to_have_count(1)
        page.get_by_text("Older").click()
        page.get_by_label("Value").fill("33.")
        page.locator("#lab-form [name=by]").fill("Ana")
        ok(client.post(LABS, json=lab(plant, 90, 75.0)))
        ok(client.post(SAMPLES, json=samples(plant[100:102])))
        page.get_by_role("button", name="Confirm").click()
        expect(page.locator("#lab-form output")).to_contain_text("confirmed")
        page.locator("#labs").get_by_text("Withdraw").last.click()
        expect(page.locator("#labs")).to_contain_text("withdrawn")
        expect(page.locator("#events")).to_contain_text("08:00, 2021 · impeller")
        page.locator("#events").get_by_text("Withdraw").click()
        expect(page.locator("#events li")).to_have_count(0)
        expect(page.get_by_label("Value")).to_have_value("33.")

        page.get_by_text("Sign out").click()
        expect(page).to_have_title("softgauge")
        sign_in()
        expect(page.locator("#labs tr")).to_have_count(8)
        expect(page.get_by_label("Value")).to_have_value("")
        expect(page.locator("#lab-form [name=by]")).to_have_value("")


def test_the_drift_alarm_is_acknowledged_by_name(folder, plant, page):
    with listening(folder) as client:
        for row in range(300, 900, 50):
            ok(client.post(LABS, json=lab(plant, row, plant["feed_density"][row] + 6)))
        ok(client.post(SAMPLES, json=samples(plant[:1000])))
        page.goto(str(client.base_url))
        expect(page.locator("#drift")).to_contain_text("Drift: ")
        page.locator("#drift-form").get_by_label("Your name").fill("Ana")
        page.get_by_role("button", name="Acknowledge").dblclick()
        expect(page.locator("#drift")).to_be_hidden()
        expect(page.locator("#events li")).to_contain_text(["Ana (this computer)"])


def test_every_troubled_tab_is_marked_in_sight_and_a_wide_interval_flattens_nothing(folder, plant, page):
    def three_sensors(route):
        sensor = route.fetch().json()[0] | {"quality": "good"}
        troubles = {"unwritten": ["out: refused"]}, {"storage": "The disk is full."}
        others = [
            sensor | {"name": f"thickener_{n}_underflow"} | trouble for n, trouble in enumerate(troubles)
        ]
        route.fulfill(json=[sensor, *others])

    def one_wide_interval(route):
        trend = route.fetch().json()
        trend["points"][-5][2:4] = -500, 500
        route.fulfill(json=trend)

    with listening(folder) as client:
        ok(client.post(SAMPLES, json=samples(plant[:100])))
        page.route("**/sensors", three_sensors)
        page.route("**/trend?*", one_wide_interval)
        page.goto(f"{client.base_url}#sensor=density")
        expect(page.locator("nav a.bad")).to_have_count(2)
        expect(page.locator("nav a.bad").last).to_be_in_viewport(ratio=1)
        ticks = page.locator("#trend text[text-anchor=end]").all_text_contents()
        assert 30 <= max(map(float, ticks)) < 60
        page.unroute_all(behavior="wait")
