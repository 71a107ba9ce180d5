"""The workbench's folder as a plant."""

import io

import numpy as np
import pandas as pd

import softgauge
from tests.workbench.user import User, csv, table


def test_fits_become_a_plant_that_the_command_line_takes_too(fitted):
    folder = fitted.workspace.folder
    assert "Add the sensor" in fitted.sees("/plant")
    for name in "../out", "server":
        assert "cannot be named" in fitted.posts("/plant/sensors", 422, fit="1", name=name)
    fitted.posts("/plant/sensors", fit="1", name="density")
    assert "cannot be named" in fitted.posts("/plant/sensors", 422, fit="2", name="Density")
    dry = {"name": "dry", "expression": "dry_tph(density, flow, 2.7)", "unit": "t/h", "total": "yes"}
    fitted.posts("/plant/outputs", **dry, high="1,5")
    fitted.posts("/plant/outputs", name="half", expression="dry / 2")

    saved = (folder / "plant.toml").read_text()
    assert "circle" in fitted.posts("/plant/outputs", 422, was="dry", name="dry", expression="half * 2")
    assert "Did you mean" in fitted.posts("/plant/outputs", 422, name="other", expression="flw")
    assert "no sensor, no output" in fitted.posts("/plant/outputs", 422, was="dry", remove="yes")
    assert (folder / "plant.toml").read_text() == saved

    user = User(folder)
    user.adds("next.csv", csv(table()), area="new")
    user.adds("sheet.csv", csv(table()[["time", "density"]][::40]), "lab", area="new")
    assert "dry_tph(density, flow, 2.7)" in user.sees("/plant/estimates")
    assert user.client.get("/").url.path == "/plant"
    rows = pd.read_csv(io.BytesIO(user.client.get("/plant/estimates.csv").content))
    expected = softgauge.predict(folder, folder / "new/exports", lab=folder / "new/lab").estimates
    np.testing.assert_allclose(rows["half"], expected["half"])
    assert rows["dry_high_warning"].any()
