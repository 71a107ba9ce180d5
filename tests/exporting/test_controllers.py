"""The files that controllers import, and the self-test in each."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest
from blark.parse import parse_source_code
from hypothesis import given
from hypothesis import strategies as st

import softgauge
from softgauge.core.errors import UserError
from softgauge.exporting import structured_text as exported_text
from softgauge.exporting.function_block import identifier_stems
from softgauge.exporting.structured_text import comment
from softgauge.sensor.storage import read_stored
from tests import structured_text
from tests.exporting.conftest import HOSTILE
from tests.structured_text import Unit

MUTANTS = {
    "the ring is cut to 200 slots": [(r"MOD 481", "MOD 200"), (r"\+ 481", "+ 200"), (r"\.\.480", "..199")],
    "the ring is one slot short": [(r"\b481\b", "480")],
    "the ring's size is not added": [(r" \+ 481", "")],
    "a delay's ring size is not added": [(r"(Slot_Dev_\d) \+ \d+ - Dead", r"\1 - Dead")],
    "a reading is not tested for a number": [(r"(Good_current :=) \(.*", r"\1 TRUE;")],
    "a lab result is not tested": [(r"(LabUsed :=) \(.*", r"\1 TRUE;")],
    "BiasLimit is 100 times too large": [(r"(BiasLimit : REAL := [\d.]+)", r"\1E2")],
    "ErrorLimit is 10 times too large": [(r"(ErrorLimit : REAL := [\d.]+)", r"\1E1")],
    "a status is another tag's": [("IF OK_current", "IF OK_state")],
    "the running condition's status is ignored": [("IF OK_state", "IF TRUE")],
    "a restart keeps old readings": [(r"ELSIF Fresh OR \(Bad_current", "ELSIF (Bad_current")],
    "every call is a scan": [(r"IF Due THEN\n\n", "IF TRUE THEN\n")],
    "a gain is off in its third digit": [(r"(Gain_2 : REAL := )(-?[\d.]+)", r"\1\2 * 1.01")],
    "a dead time is a scan short": [(r"(Dead_\d : DINT := \d+)", r"\1 - 1")],
    "a lag is too slow": [(r"(Share_\d : REAL := [\d.]+)", r"\1 * 0.95")],
    "an input freezes a scan late": [(r"(MaxFlat_load : DINT := \d+)", r"\1 + 1")],
    "the lags have a scan too long to fill": [(r"(SettleScans : DINT := \d+)", r"\1 + 1")],
    "a jump is never suspect": [(r"(Shift_load :=) Change_load", r"\1 0.0")],
    "a score has the wrong sign": [(r"(Score_load := )", r"\1-2.0 * Offset_load + ")],
    "a clamp is too wide": [(r"(High_load : REAL := [\d.]+)", r"\1 * 1.1")],
    "the plant stops at another flow": [(r"> 100\.0", "> 200.0")],
}


def passes(source, **options):
    self_test = Unit(source, **options)
    try:
        while not (self_test["Passed"] or self_test["Failed"]):
            self_test.call()
    except KeyError:  # An index outside an array.
        return False
    return self_test["Passed"]


@pytest.fixture(scope="module")
def self_test(files):
    return (files / "density-selftest.st").read_text(encoding="utf-8")


def test_the_block_passes_its_self_test_and_an_independent_parser(text, self_test):
    assert passes(text + self_test)
    assert parse_source_code(text).exception is None


def test_the_self_test_allows_for_a_controller_that_works_in_more_digits(text, self_test, monkeypatch):
    monkeypatch.setitem(structured_text.TYPES, "REAL", np.float64)
    assert passes(text + self_test)


@pytest.mark.parametrize("mistake", MUTANTS)
def test_the_self_test_fails_a_block_with_a_mistake(text, self_test, mistake):
    for pattern, replacement in MUTANTS[mistake]:
        text, changes = re.subn(pattern, replacement, text)
        assert changes
    assert not passes(text + self_test)


def declared(name, kind, size, values):
    given = ", ".join(values)
    if size:
        return f"{name} : ARRAY[0..{size - 1}] OF {kind}{f' := [{given}]' * bool(given)};"
    return f"{name} : {kind}{f' := {given}' * bool(given)};"


def test_the_plcopen_file_holds_a_block_that_passes_its_self_test(files):
    source = ""
    for pou in ElementTree.parse(files / "density.xml").findall(".//{*}pou"):
        source += f"PROGRAM {pou.get('name')} VAR "
        for variable in pou.findall(".//{*}variable"):
            kind, bounds = [*variable.find("{*}type").iter()][-1], variable.find(".//{*}dimension")
            size = 0 if bounds is None else int(bounds.get("upper")) + 1
            values = [value.get("value") for value in variable.findall(".//{*}simpleValue")]
            source += declared(variable.get("name"), kind.get("name", kind.tag.split("}")[1]), size, values)
        source += f"END_VAR {pou.find('{*}body/{*}ST/{*}xhtml').text} END_PROGRAM "
    assert passes(source)
    assert "流量" in source


def logix_source(path):
    source = ""
    for instruction in ElementTree.parse(path).iter("AddOnInstructionDefinition"):
        source += f"PROGRAM {instruction.get('Name')} VAR "
        for tag in *instruction.iter("Parameter"), *instruction.iter("LocalTag"):
            values = [value.get("Value") for value in tag.findall(".//*[@Value]")]
            source += declared(tag.get("Name"), tag.get("DataType"), int(tag.get("Dimensions", 0)), values)
        lines = instruction.findall(".//Routine[@Name='Logic']//Line")
        source += "END_VAR\n" + "\n".join(line.text or "" for line in lines) + "\nEND_PROGRAM "
    return source


def test_the_l5x_file_holds_a_block_that_passes_its_self_test(files):
    assert passes(logix_source(files / "density.L5X"), logix=True)
    block, _ = ElementTree.parse(files / "density.L5X").iter("AddOnInstructionDefinition")
    assert block.get("ExecutePrescan") == block.get("ExecuteEnableInFalse") == "true"
    for name in "Prescan", "EnableInFalse":
        assert "Started := 0;" in [line.text for line in block.findall(f".//Routine[@Name='{name}']//Line")]


def test_a_pumps_steps_have_names_and_its_run_bit_is_a_bool(pump_sensor, tmp_path):
    softgauge.export(
        pump_sensor, st=tmp_path / "pump.st", l5x=tmp_path / "pump.L5X", onnx=tmp_path / "pump.onnx"
    )
    text = (tmp_path / "pump.st").read_text(encoding="utf-8")
    assert "Step_torque := SQRT(Step_torque_squared);" in text
    assert "torque = sqrt(torque_squared)" in text
    assert not re.search(r"Part_\d+ : REAL", text)
    assert "PV_motor : BOOL" in text
    assert "PV_selector : REAL" in text
    assert passes(logix_source(tmp_path / "pump.L5X"), logix=True)


def test_a_block_too_large_for_logix_is_refused(sensor, tmp_path, monkeypatch):
    monkeypatch.setattr(exported_text, "_MOST_LOGIX_TAGS", 100)
    with pytest.raises(UserError, match="max_terms"):
        softgauge.export(sensor, st=tmp_path / "a.st", l5x=tmp_path / "a.L5X")
    assert not [*tmp_path.iterdir()]


@given(st.lists(st.sampled_from([*"()*/]>{} x\n\0", "y" * 100])).map("".join) | st.just(HOSTILE))
def test_any_text_stays_in_its_comment(text):
    for line in comment(text).split("\n"):
        assert line.isprintable()
        assert not re.search(r"\(\*|\*\)|/\*|\*/|//|\{|\]\]>", line.removeprefix("(*").removesuffix("*)"))


@given(st.lists(st.text(max_size=30) | st.sampled_from(["a b", "A_B", "a_b_2", "流量", "液位"]), unique=True))
def test_any_names_become_legal_and_distinct(names):
    found = [f"T_Fault_{stem}" for stem in identifier_stems(names).values()]
    assert len({name.upper() for name in found}) == len(names)
    for name in found:
        assert re.fullmatch("[A-Z](_?[A-Za-z0-9])*", name)
        assert len(name) <= 32


def test_the_export_states_the_error_of_the_block(sensor, tmp_path, softgauge_command):
    sensor.save(tmp_path / "density")
    flags = "--st", "out/density.st", "--plcopen", "a.xml", "--l5x", "a.L5X", "--onnx", "density.onnx"
    printed = softgauge_command("export", "density", *flags)
    test = softgauge.export(tmp_path / "density", st=tmp_path / "out/density.st").test
    assert test.rmse[0] == pytest.approx(test.sensor_rmse[0], rel=0.02)
    assert test.rmse[0] < 0.15
    texts = [(tmp_path / name).read_text(encoding="utf-8") for name in ("out/density.st", "a.xml", "a.L5X")]
    assert all(read_stored(tmp_path / "density").id in text for text in texts)
    for text in printed, *texts:
        assert f"{test.rmse[0]:.4g}" in text
        assert "single precision" in text
        assert "compiler has been tried" in text


def test_other_sensors_are_told_what_to_fit(plant_fit, tmp_path, softgauge_command):
    plant_fit.sensor.save(tmp_path / "density")
    for flag, name in ("--st", "a.st"), ("--xlsx", "a.xlsx"), ("--l5x", "a.L5X"):
        printed = softgauge_command("export", "density", flag, name, "--onnx", "a.onnx", code=2)
        assert '--recipe "equation"' in printed
    assert "--st FILE" in softgauge_command("export", "density", code=2)
    assert "its own name" in softgauge_command("export", "density", "--st", "a", "--l5x", "./a", code=2)
    assert [path.name for path in tmp_path.iterdir()] == ["density"]


@pytest.mark.parametrize("name", ["own.st", "own-vectors.csv", "own-selftest.st", "own.L5X", "own.xlsx"])
def test_no_file_of_the_users_is_replaced(sensor, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(UserError, match="would be lost"):
        softgauge.export(sensor, st=tmp_path / "own.st", l5x=tmp_path / "own.L5X", xlsx=tmp_path / "own.xlsx")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
