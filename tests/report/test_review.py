import softgauge
from tests import plants
from tests.live.rig import SAMPLES, ok, samples, serving
from tests.report.drawn import charts_in

MAINTENANCE = "/sensors/density/maintenance"


def test_a_withdrawn_maintenance_event_is_listed_but_not_drawn(plant_fit, tmp_path):
    plant_fit.sensor.save(tmp_path / "density")
    rows = samples(plants.later(plants.plant(60, seed=1)).drop(columns="density"))
    with serving(tmp_path / "density", 'timezone = "Australia/Perth"') as client:
        ok(client.post(SAMPLES, json=rows))
        mistaken, _ = (ok(client.post(MAINTENANCE, json={"at": rows[row]["time"]})) for row in (20, 40))
        ok(client.delete(f"{MAINTENANCE}/{mistaken['id']}"))
    reviewed = softgauge.review(tmp_path / "density")
    assert [change.kind for change in reviewed.review.changes] == ["maintenance", "maintenance", "withdrawal"]
    assert reviewed.review.span == "2025-03-13 23:59 to 2025-03-14 00:59 (Australia/Perth)"
    trend, correction = charts_in(reviewed.report.read_text("utf-8"))
    for chart in trend, correction:
        marks = chart["lanes"][0]["series"][0]
        assert (marks["notes"], marks["x"].tolist()) == (["maintenance"], [41 * 60_000])
        assert chart["time"]["zone"] == "Australia/Perth"
