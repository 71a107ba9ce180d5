"""From messy files to the operator page: the real command, a real browser and a real OPC UA server."""

import re
import subprocess
import sys
import tomllib
from contextlib import contextmanager

import pandas as pd
import pytest
from asyncua import ua
from asyncua.sync import Server
from playwright.sync_api import expect

from softgauge.connections.certificates import application_uri, make_certificate
from softgauge.simulate.station import simulate_station
from softgauge.workbench.fits import StoredFit
from softgauge.workbench.workspace import Workspace
from tests.live.rig import free_port, until
from tests.workbench.user import enter, press

TAGS = ["amps", "hertz", "flow <b>"]


@contextmanager
def workbench(folder):
    command = [sys.executable, "-m", "softgauge", "workbench", str(folder), "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, re.search(r"http://\S+(?=/)", process.stdout.readline())[0]
        finally:
            process.terminate()


@pytest.fixture
def files(tmp_path):
    """Dates that read both ways, a frozen stretch, and a lab sheet of two streams and two columns."""
    station = simulate_station(5)
    tags, lab = station.tags, station.lab
    export = pd.DataFrame({"Time": tags["time"], "flow <b>": tags["flow_rate"]})
    export["amps"] = tags["pump_a_current"] + tags["pump_b_current"]
    export["hertz"] = tags["pump_a_frequency"] + tags["pump_b_frequency"]
    export.loc[600:800, "flow <b>"] = export.loc[600, "flow <b>"]
    start = pd.Timestamp("2024-03-04") - tags["time"][0].normalize()
    export["Time"] += start
    export = export[export["Time"] < "2024-03-09"]
    for day, name in ((export[:1200], "new.csv"), (export, "export.csv")):
        day.assign(Time=day["Time"].dt.strftime("%d/%m/%Y %H:%M")).to_csv(tmp_path / name, index=False)
    feed = pd.DataFrame({"Sampled": lab["time"] + start, "Point": "Feed", "Solids": lab["feed_density"]})
    both = pd.concat([feed, feed.assign(Point="Underflow", Solids=62.0)]).assign(pH=9.5)
    both.to_csv(tmp_path / "marcy.csv", index=False)
    return export


@contextmanager
def plant(folder, values, address_space):
    """It encrypts, as a plant's does."""
    make_certificate(folder / "plc.der", folder / "plc.pem", "plc")
    server, url = Server(address_space), f"opc.tcp://127.0.0.1:{free_port()}"
    server.set_endpoint(url)
    server.tloop.post(server.aio_obj.set_application_uri(application_uri(folder / "plc.der")))
    server.load_certificate(folder / "plc.der")
    server.load_private_key(folder / "plc.pem")
    server.set_security_policy([ua.SecurityPolicyType.Basic256Sha256_SignAndEncrypt])
    space = server.register_namespace("urn:plant;1")
    pump = server.nodes.objects.add_folder(space, "Pump")
    nodes = {name: pump.add_variable(space, name, float(value)) for name, value in values.items()}
    nodes["quality"].set_writable()
    with server:
        yield url, nodes


def drag(page, left, right):
    box = page.locator(".lane svg").first.bounding_box()
    page.mouse.move(box["x"] + left * box["width"], box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + right * box["width"], box["y"] + 20)
    page.mouse.up()


def bring_data(page, files):
    page.get_by_label("Historian exports").set_input_files(files / "export.csv")
    expect(page.locator(".question mark").first).to_have_text("04/03/2024 00:00")
    press(page, "March")
    expect(page.locator("#read")).to_contain_text("rows of 3 tags")
    dropped = page.evaluate_handle(
        "text => { const d = new DataTransfer(); d.items.add(new File([text], 'marcy.csv')); return d }",
        (files / "marcy.csv").read_text(),
    )
    page.get_by_label("Lab sheets").dispatch_event("drop", {"dataTransfer": dropped})
    expect(page.locator(".question")).to_contain_text("which results")
    expect(page.get_by_role("button", name="Solids")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator(".question mark").first).to_have_text("Feed")
    press(page, "Feed")
    expect(page.locator("#read")).to_contain_text(re.compile(r"\d\d lab results"))
    press(page, "Next: look at the data")


def look(page, folder):
    expect(page.locator(".lane b")).to_have_text(["Lab: Solids", "flow <b>", "amps", "hertz"])
    expect(page.locator(".lane [data-name=frozen]")).to_have_count(1)
    expect(page.locator(".lane [data-name=stopped]")).to_have_count(4)
    expect(page.locator("#relevance")).to_contain_text("amps")
    drag(page, 0, 0.2)
    expect(page.get_by_label("To", exact=True)).to_have_value(re.compile("2024-03-0[45]"))
    page.get_by_label("Drag to leave out").check()
    drag(page, 0.4, 0.6)
    expect(page.locator(".lane [data-name='left out']")).to_have_count(4)
    (span,) = tomllib.loads((folder / "fit.toml").read_text())["skip"]
    wanted = pd.to_datetime(["2024-03-04 09:36", "2024-03-04 14:24"])
    assert abs(pd.to_datetime(span.split("/")) - wanted).max() < pd.Timedelta("15min")
    page.get_by_label("The tag that shows running").select_option("amps")
    page.get_by_label("is above").fill("20")
    page.keyboard.press("Enter")
    expect(page.locator("#rule")).to_contain_text("Running rule: amps > 20")
    page.reload()
    expect(page.get_by_label("To", exact=True)).to_have_value(re.compile("2024-03-0[45]"))
    press(page, "Next: define the sensor")


def define(page):
    enter(page, "Lab delay", "half an hour")
    expect(page.locator("#check .refusal")).to_contain_text("Lab delay: 'half an hour' is not a duration")
    page.reload()
    expect(page.get_by_label("Lab delay")).to_have_value("half an hour")
    expect(page.get_by_label("Lab delay")).to_have_attribute("aria-invalid", "true")
    press(page, "Lab delay")
    expect(page.get_by_label("Lab delay")).to_be_focused()
    enter(page, "Lab delay", "30min")
    page.get_by_label("Recipe").select_option("ridge")
    page.get_by_text("Test and effort").press("Enter")
    enter(page, "Workers", "1")
    expect(page.locator("#check")).to_contain_text("It would learn Solids")
    expect(page.locator("#command")).to_contain_text("--lab-where Point=Feed")
    press(page, "Fit the sensor")


def use(page, files):
    press(page, "Use fit 1")
    expect(page.locator("body")).to_have_attribute("data-drawn", "yes")
    press(page, "What if")
    page.get_by_label("amps").filter(visible=True).press("PageUp")
    expect(page.locator("#answer")).to_contain_text(re.compile(r"settles at\s+[\d.]+ \+"))
    press(page, "Estimate an export")
    page.wait_for_url("**/estimate")  # Until it has loaded, no script would take the file.
    page.get_by_label("Historian exports").set_input_files(files / "new.csv")
    expect(page.locator("form.file")).to_contain_text("new.csv")
    page.reload()
    with page.expect_download() as saved:
        press(page, "Download the estimates")
    estimates = pd.read_csv(saved.value.path())
    assert (len(estimates), estimates["time"][0][:10]) == (1200, "2024-03-04")
    press(page, "Download")
    page.wait_for_url("**/download")
    with page.expect_download() as saved:
        press(page, "Download ONNX")
    assert saved.value.suggested_filename == "Solids-1.onnx"


def go_live(page, files, url, nodes, tags):
    press(page, "Go live")
    enter(page, "Server address", url)
    press(page, "Run the check")
    expect(page.get_by_label("Server certificate")).to_have_attribute("aria-invalid", "true")
    page.get_by_label("Server certificate").set_input_files(files / "plc.der")
    expect(page.locator(".file")).to_contain_text("plc.der")
    enter(page, "Plant time zone", "Australia/Perth")
    press(page, f"Browse for {tags[0]}")
    press(page, "Open Pump")
    press(page, f"Use these for the {len(tags)} inputs of the same names")
    press(page, "Browse for Quality")
    press(page, "quality")
    for label in *tags, "Quality":
        expect(page.get_by_label(label, exact=True)).to_have_value(re.compile("^nsu=urn:plant%3B1;i="))
    press(page, "Run the check")
    expect(page.locator("#checked")).to_contain_text("The mapping works.")
    enter(page, "Operator page's port", str(port := free_port()))
    expect(page.locator("#checked")).to_be_empty()
    press(page, "Start live")
    expect(page.locator("#service")).to_contain_text(
        "Solids-1 is live. Its outputs to the plant are quality."
    )
    expect(page.get_by_label("Quality", exact=True)).to_be_disabled()
    expect(page.locator("#operator")).to_have_attribute("href", f"http://127.0.0.1:{port}/")
    with page.context.expect_page() as opened:
        press(page, "Open the operator page")
    expect(opened.value.locator("h1")).to_contain_text("Solids-1")
    until(lambda: nodes["quality"].read_value() != -1)
    opened.value.close()
    press(page, "Stop")
    expect(page.locator("#service")).to_contain_text("was live, and is not now")
    assert nodes["quality"].read_value() == 0


def test_from_messy_files_to_the_operator_page(page, files, tmp_path, address_space):
    fit = StoredFit(Workspace(folder := tmp_path / "work"), 1)
    with workbench(folder) as (process, url):
        page.goto(url)
        bring_data(page, tmp_path)
        look(page, folder)
        define(page)
        until(lambda: fit.process.running).suspend()  # Or it might end first.
        press(page, "Cancel")
        expect(page.locator("#fit-1")).to_have_attribute("data-state", "cancelled")
        press(page, "Resume")
        until(lambda: fit.process.running).suspend()
        expect(page.locator("#fit-1")).to_have_attribute("data-state", "running")
        page.reload()
        expect(page.locator("#fit-1 progress")).to_be_visible()
        process.kill()
        fit.process.stop()
        assert fit.state == "interrupted"

    with workbench(folder) as (_, url):
        page.goto(url)
        expect(page.locator("#fit-1 .verdict")).to_be_visible()
        use(page, tmp_path)
        with plant(tmp_path, {**files[TAGS].median(), "quality": -1}, address_space) as (address, nodes):
            go_live(page, tmp_path, address, nodes, fit.sensor.tags)
