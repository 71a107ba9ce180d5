"""The tonnage flags of `softgauge predict`, and the totals that they ask for."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from softgauge.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

    from softgauge.tonnage import Tonnage, Total

_PRINTED_DAYS = 7


def _option(flag: str, metavar: str, help_text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=help_text, show_default=False)


Flow = Annotated[str | None, _option("--flow", "TAG", "Add dry_tph and totals, from density and this flow.")]
FlowUnit = Annotated[str | None, _option("--flow-unit", "UNIT", "m3/h, m3/min, m3/s, L/s, L/min or usgpm.")]
DensityUnit = Annotated[str | None, _option("--density-unit", "UNIT", "percent_solids, pulp_sg or kg/m3.")]
SolidsSg = Annotated[float | None, _option("--solids-sg", "NUMBER", "Of the dry ore, such as 2.7.")]
LiquidSg = Annotated[float | None, _option("--liquid-sg", "NUMBER", "Of the liquor (1).")]
MaxFlow = Annotated[float | None, _option("--max-flow", "NUMBER", "A flow above this is a faulty reading.")]
Shifts = Annotated[
    list[str] | None, _option("--shift", "HH:MM", "A shift's start (repeatable; 06:00, 18:00).")
]
Totals = Annotated[Path | None, _option("--totals", "FILE", "Write each shift's and day's tonnes here.")]


def tonnage_from(totals: Path | None, **flags: Any) -> "Tonnage | None":
    from softgauge.tonnage import Tonnage
    from softgauge.validation import validated

    given = {name: value for name, value in flags.items() if value is not None}
    if not given and totals is None:
        return None
    required = [name for name, field in Tonnage.model_fields.items() if field.is_required()]
    if missing := [f"--{name.replace('_', '-')}" for name in required if name not in given]:
        raise UserError(
            f"Tonnage has no defaults, since a guess would misstate it. Add {', '.join(missing)}."
        )
    return validated(Tonnage, given, "Tonnage")


def report_totals(
    terms: "Tonnage", estimates: "pd.DataFrame", period: int, zone: str | None, file: Path | None
) -> None:
    from softgauge.historian.write import write_table
    from softgauge.tonnage import tally, totals

    times = estimates["time"].astype("int64").to_numpy()
    slots = tally(times, period, estimates["dry_tph"].to_numpy())
    # The first row reaches back one period, and so may touch the shift before.
    found = totals(slots, terms.shifts, zone, int(times[0]) - period, int(times[-1]))
    frame = _frame(found, terms.basis, estimates["time"].dt.tz is not None, zone)
    if file:
        write_table(frame, file)
    _tell(frame, terms.basis)


def _frame(totals: "list[Total]", basis: str, utc: bool, zone: str | None) -> "pd.DataFrame":
    """Times are text in plant time, as a shift report has them."""
    import numpy as np
    import pandas as pd

    from softgauge.historian.write import time_column
    from softgauge.tonnage import HOUR

    def text(times: list[int]) -> list[str]:
        index = time_column(np.array(times, np.int64), utc)
        return [str(each) for each in (index.tz_convert(zone) if zone else index)]

    return pd.DataFrame(
        {
            "kind": [each.kind for each in totals],
            "start": text([each.start for each in totals]),
            "end": text([each.end for each in totals]),
            "tonnes": np.array([each.tonnes for each in totals], float),
            "measured_h": [each.measured / HOUR for each in totals],
            "unmeasured_h": [each.unmeasured / HOUR for each in totals],
            "basis": basis,
        }
    )


def _tell(frame: "pd.DataFrame", basis: str) -> None:
    days = frame[frame["kind"] == "day"]
    shown = frame[frame["start"] >= days["start"].tail(_PRINTED_DAYS).min()]
    print(f"Dry tonnes ({basis}):")
    for total in shown.sort_values(["start", "kind"]).itertuples():
        tonnes = f"{total.tonnes:,.1f} t" if total.measured_h else "unknown"
        hours = f"{total.measured_h:.2f} h measured, {total.unmeasured_h:.2f} h not"
        print(f"  {total.kind:5} from {total.start}  {tonnes:>12}  ({hours})")
    if len(shown) < len(frame):
        print(f"These are the last {_PRINTED_DAYS} of {len(days)} days. --totals FILE writes them all.")
