"""What the routes keep between requests."""

import pytest

from softgauge.history.scoring import latest_track_record
from tests.live.rig import LABS, SAMPLES, TONNAGE, lab, ok, samples, serving

STATUS = "/sensors/density"


def test_the_kept_verdict_is_the_one_that_the_history_gives(folder, plant):
    def at(row):
        return plant["time"][row].isoformat()

    rows = samples(plant[:900])
    shifts = [at(row)[11:16] for row in (180, 360)]
    requests = [
        ("POST", SAMPLES, rows[:100]),
        ("POST", LABS, lab(plant, 50)),
        ("POST", SAMPLES, rows[100:101]),
        ("POST", LABS, lab(plant, 80, 3.0)),
        ("POST", SAMPLES, rows[101:200]),
        ("POST", f"{LABS}/2/confirmation", {}),
        ("DELETE", f"{LABS}/2", None),
        ("POST", f"{STATUS}/maintenance", {"at": at(205)}),
        ("POST", SAMPLES, rows[200:361]),
        ("DELETE", f"{STATUS}/maintenance/5", None),
        ("POST", LABS, lab(plant, 362)),
        ("POST", SAMPLES, rows[361:363]),
        ("POST", SAMPLES, rows[500:]),
    ]
    shown = set()
    with serving(folder, f"{TONNAGE}shifts = {shifts}") as client:
        served = client.served
        for method, path, body in requests:
            ok(client.request(method, path, json=body))
            verdict = latest_track_record(served.sensor, served.history).verdict
            kept = ok(client.get(STATUS))["in_service"]
            assert kept == {"grade": verdict.grade, "verdict": verdict.text, "next_step": verdict.next_step}
            shown.add(str(kept))
        totals = ok(client.get(f"{STATUS}/totals"))
        tonnes = sum(total["tonnes"] or 0 for total in totals if total["kind"] == "shift")
        assert tonnes == pytest.approx(sum(slot[2] for slot in served.history.slots(0)))
    assert len(shown) > 2
