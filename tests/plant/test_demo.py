"""The demo, with a quick recipe in place of the default one."""

from functools import partial

import softgauge
from softgauge import slurry
from softgauge.fitting.settings import Settings
from softgauge.simulate.pump import simulate_thickener
from tests.live.rig import PATIENCE_S, ok, process, until


def test_the_demo_is_a_plant_that_doses_per_tonne_and_runs_live(softgauge_command, monkeypatch, tmp_path):
    monkeypatch.setattr(
        "softgauge.jobs.demo.Settings", partial(Settings, recipe="ridge", budget="quick", workers=1)
    )
    monkeypatch.setattr("softgauge.jobs.demo.DAY_ROWS", 1500)
    assert "The data is simulated" in softgauge_command("demo")
    folder = tmp_path / "demo"
    rows = softgauge.predict(folder, folder / "thickener.csv").estimates
    plant = simulate_thickener(3000)
    true_dose = 1000 * plant.flocculant_kgh / slurry.dry_tph(plant.feed_density, plant.flow_rate, 2.7)
    assert (rows.flocculant_gpt / true_dose - 1).abs().median() < 0.05

    script = (
        "import pathlib; from softgauge.live import demo, service; demo.SPEED = 400; "
        "service.run_loop(demo.run_demo(pathlib.Path('demo'), 0))"
    )
    with process("-c", script) as client:
        until(lambda: any(each["estimate"] for each in ok(client.get("/sensors/density/labs"))))
        assert ok(client.get("/sensors/dry_tph"))["totals"][0]["tonnes"] > 0
        assert [each["unwritten"] for each in ok(client.get("/sensors"))] == [[]] * 4
        assert client.post("/sensors/density/samples", json=[]).status_code == 409
        client.process.terminate()
        client.process.wait(PATIENCE_S)
    assert not list(folder.glob("**/live"))
