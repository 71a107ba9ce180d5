"""The equation's part of a report: its terms with their uncertainty, and what it gives up."""

from dataclasses import asdict, dataclass
from typing import Any

from softgauge.assessment.scores import RIVAL, RIVAL_WITH_LAB, SENSOR, WITH_LAB, Gain, Scoreboard
from softgauge.core.text import counted
from softgauge.core.times import SECOND
from softgauge.exporting.equation import (
    clamp,
    definitions,
    equation_lines,
    equation_of,
    rows_as_time,
    term_name,
    whole_equation,
)
from softgauge.models.equation import Equation, Term
from softgauge.report.console import TextTable
from softgauge.report.words import NOTHING, number, share, signed, with_unit
from softgauge.sensor.sensor import Sensor


@dataclass(frozen=True)
class EquationReport:
    sensor: Sensor
    """The saved one."""
    equation: Equation
    tested: Equation | None
    """Before the refit."""
    rival: Scoreboard | None

    @classmethod
    def of(cls, saved: Sensor, tested: Sensor, rival: Scoreboard | None) -> "EquationReport | None":
        equation = equation_of(saved)
        before = None if tested is saved else equation_of(tested)
        return cls(saved, equation, before, rival) if equation else None

    @property
    def is_whole(self) -> bool:
        """Otherwise it is the part of a richer sensor that keeps the plant's rules."""
        return whole_equation(self.sensor) is not None

    @property
    def title(self) -> str:
        return "The equation" if self.is_whole else "The equation that keeps the plant's rules"

    @property
    def lines(self) -> list[str]:
        lines = equation_lines(self.sensor, self.equation, self.sensor.target)
        others = ["    + the other members, which never see a tag that has a rule"] * (not self.is_whole)
        return [*lines, *others, *definitions(self.sensor, self.equation)]

    @property
    def tables(self) -> list[TextTable]:
        return [table for table in (self._terms(), self._constants(), *self._costs()) if table.rows]

    def record(self) -> dict[str, Any]:
        """For `metrics.json`."""
        equation, period_s = self.equation, self.sensor.period / SECOND
        terms = [
            {
                "input": term.input,
                "gain": term.gain,
                "margin": term.margin,
                "usual": term.usual,
                "dead_time_s": term.dead_rows * period_s,
                "lag_s": term.lag_rows * period_s,
                "clamp": None if term.input is None else clamp(self.sensor, term.input),
            }
            for term in equation.terms
        ]
        constants = equation.formula.constants if equation.formula else {}
        return {
            "base": equation.base,
            "terms": terms,
            "constants": {
                name: {"value": each.value, "margin": equation.margins[name]}
                for name, each in constants.items()
            },
            "block": equation.block and asdict(equation.block),
            "auto": self.rival and {"rmse": [self.rival[name].rmse for name in (RIVAL, RIVAL_WITH_LAB)]},
        }

    def _terms(self) -> TextTable:
        sensor, units = self.sensor, self.sensor.origin.units
        before = {_shape(term): term.gain for term in self.tested.terms} if self.tested else {}

        def row(term: Term) -> list[str]:
            unsure = term.margin is not None and term.margin >= abs(term.gain)
            limits = [f"{each:.12g}" for each in clamp(sensor, term.input)] if term.input else [NOTHING] * 2
            return [
                with_unit(term_name(term), units.get(term_name(term), "")) + " (sign unsure)" * unsure,
                signed(term.gain, 4),
                number(term.margin, 2),
                *([signed(before.get(_shape(term), 0.0), 4)] if before else []),
                rows_as_time(sensor, term.dead_rows),
                rows_as_time(sensor, term.lag_rows),
                *limits,
            ]

        footnote = (
            f"A gain is in {sensor.unit or 'units of the target'} per unit of its input. For these terms, "
            "the plant's own gain is likely within ± of it (95%). Each input is clamped between its lowest "
            "and highest value, delayed, and then given a first-order lag."
        )
        if before:
            footnote += " The test was of the same terms, with the gains that the earlier data gave."
        if sensor.settings.get("formula") and not self.equation.formula:
            footnote += " The formula is left out: it did clearly worse than guessing the mean."
        header = ["Term", "Gain", "±", *["As tested"] * bool(before), "Dead time", "Lag", "Lowest", "Highest"]
        return TextTable("", header, [*map(row, self.equation.terms)], footnote=footnote)

    def _constants(self) -> TextTable:
        constants = self.equation.formula.constants if self.equation.formula else {}
        rows = [
            [
                name,
                number(each.value, 4),
                number(self.equation.margins[name], 2),
                number(1.96 * each.spread, 2),
            ]
            for name, each in constants.items()
            if each.spread
        ]
        return TextTable("The formula's constants", ["Constant", "Value", "±", "± before any result"], rows)

    def _costs(self) -> list[TextTable]:
        rival, block = self.rival, self.equation.block
        if rival is None:
            return []
        rows = [
            [label, *(number(rival[name].rmse) for name in names)]
            for label, names in (
                ("The recipe auto", (RIVAL, RIVAL_WITH_LAB)),
                ("This equation", (SENSOR, WITH_LAB)),
            )
        ]
        if block and block.results == len(rival.measured):
            rows.append(["This equation as exported, with a plain bias", *map(number, block.rmse)])
        footnote = (
            f"Against auto, the equation has {_against(rival.gain(SENSOR, RIVAL))} from the inputs alone, "
            f"and {_against(rival.gain(WITH_LAB, RIVAL_WITH_LAB))} with lab results."
        )
        title = f"What it gives up: RMSE on {counted(len(rival.measured), 'test result')}"
        return [TextTable(title, ["", "Inputs alone", "With lab"], rows, bold=(1,), footnote=footnote)]


def _shape(term: Term) -> tuple[str | None, int, int]:
    return term.input, term.dead_rows, term.lag_rows


def _against(gain: Gain) -> str:
    luck = " (which may be luck)" if gain.low <= 0 <= gain.high else ""
    return f"{share(abs(gain.point))} {'less' if gain.point > 0 else 'more'} error{luck}"
