"""A store that release 0.2.0 wrote opens whole.

synthetic_store_0.2.0.tar.gz holds six days of synthetic files, and the results and stores that the
release made of them in another folder, by day and by month. Its write.py made it.
synthetic_directions_0.2.0.tar.gz holds the same for four days of wave directions.
"""

import json
import shutil
import tarfile
from pathlib import Path

import pytest
import xarray as xr
from batch.archives import assert_equal, run_config

from oceanverify.batch.config import load_config
from oceanverify.batch.running import check
from oceanverify.report import write_report

DAYS = [f"2024-{day}" for day in ("01-29", "01-30", "01-31", "02-01", "02-02", "02-03")]


@pytest.fixture
def released(tmp_path):
    with tarfile.open(Path(__file__).with_name("synthetic_store_0.2.0.tar.gz")) as packed:
        packed.extractall(tmp_path, filter="data")
    return tmp_path


def roll(folder, count):
    for path in sorted((folder / "model").iterdir())[:count]:
        path.unlink()


def tables(results):
    found = {}
    for path in results.glob("*/*.nc"):
        table = xr.load_dataset(path)
        found[path] = table.drop_vars([name for name in table if " of " in name])
    return found


def assert_unchanged(before, results):
    after = tables(results)
    assert len(before) > 20
    for path, table in before.items():
        assert_equal(after[path], table)


def outdated(outcome):
    (found,) = {tuple(note.period for note in case.outdated) for case in outcome.manifest.cases}
    return list(found)


@pytest.mark.parametrize(
    ("step", "gone", "kept"),
    [
        ("day", 0, []),
        ("day", 4, DAYS[:4]),
        ("month", 1, [f"{DAYS[0]} to {DAYS[2]}"]),
    ],
)
def test_every_table_is_as_it_was(released, step, gone, kept):
    before = tables(released / f"by_{step}")
    roll(released, gone)
    outcome = run_config(released / f"{step}.yaml")
    assert outcome.manifest.complete
    assert outdated(outcome) == kept
    assert_unchanged(before, released / f"by_{step}")
    assert xr.load_dataset(released / f"by_{step}/masked/scores.nc").mask.endswith(
        "basins.nc:basin=1000001"
    )
    assert (released / f"by_{step}/store/format").read_text() == "2\n"
    assert run_config(released / f"{step}.yaml").computed == 0


def test_old_periods_of_directions_merge_with_new_ones(tmp_path):
    with tarfile.open(Path(__file__).with_name("synthetic_directions_0.2.0.tar.gz")) as packed:
        packed.extractall(tmp_path, filter="data")
    before = xr.load_dataset(tmp_path / "results/waves/daily.nc")
    outcome = run_config(tmp_path / "config.yaml")  # the first two days' model files are gone
    assert (outcome.manifest.complete, outdated(outcome)) == (True, ["2024-01-01", "2024-01-02"])
    after = xr.load_dataset(tmp_path / "results/waves/daily.nc")
    assert_equal(after, before[["n", "mae", "rmse"]])
    assert_equal(after.isel(time=[0, 1]), before[["bias"]].isel(time=[0, 1]))
    bias = outcome.tables["waves"]["scores"]["bias"].item()
    assert after["bias"].min() < bias < after["bias"].max()


def test_without_the_old_catalogue(released):
    before = tables(released / "by_day")
    roll(released, 2)
    shutil.rmtree(released / "by_day/store/catalogue")
    assert outdated(run_config(released / "day.yaml")) == DAYS[:2]
    assert_unchanged(before, released / "by_day")


def test_other_settings_and_files_first(released):
    before, config = tables(released / "by_day"), released / "day.yaml"
    text = config.read_text()
    shutil.copytree(released / "satellite", released / "other")
    roll(released, 2)
    config.write_text(text.replace("files: model/", "files: other/"))
    assert outdated(run_config(config)) == []
    config.write_text(text.replace("weights: area", "transform: log"))
    assert [case.complete for case in run_config(config).manifest.cases] == [True, False, True]
    config.write_text(text)
    assert outdated(run_config(config)) == DAYS[:2]
    assert_unchanged(before, released / "by_day")


def test_a_damaged_old_period_is_named(released):
    roll(released, 2)
    next(released.glob(f"by_day/store/cases/masked/*/periods/{DAYS[0]}*")).write_bytes(b"PK")
    assert [note.period for note in run_config(released / "day.yaml").failed["masked"]] == DAYS[:1]


def test_a_check_changes_nothing(released):
    roll(released, 2)
    before = {path: path.stat().st_mtime_ns for path in released.rglob("*")}
    for case in check(load_config(released / "day.yaml")):
        assert (len(case.standing.outdated), len(case.standing.wanted)) == (2, 4)
    assert {path: path.stat().st_mtime_ns for path in released.rglob("*")} == before


def test_the_old_manifest_makes_a_report(released):
    assert "revision" not in json.loads((released / "by_day/manifest.json").read_text())
    assert "regional" in write_report(released / "by_day").read_text()
