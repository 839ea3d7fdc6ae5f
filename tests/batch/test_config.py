"""Configs as people type them."""

import datetime
import re

import numpy as np
import pytest

from oceanverify.batch.config import load_config
from oceanverify.batch.execution import Execution
from oceanverify.batch.running import Shard
from oceanverify.verification.patterns import Pattern

TEXT = """\
period:
  start: 2024-01-05
models:
  mine: runs/%Y%m%d.nc
observations:
  sat: sat.nc
cases:
  sst:
    map: false
"""


@pytest.fixture
def load(tmp_path):
    def load(old="", new="", encoding="utf-8"):
        assert old in TEXT
        (tmp_path / "c.yaml").write_bytes(TEXT.replace(old, new).encode(encoding))
        return load_config(tmp_path / "c.yaml")

    return load


@pytest.mark.parametrize("day", ["20240105", "'2024-1-5'", "2024/01/05", "2024-01-05T00:00:00Z"])
def test_days(load, day):
    assert load("2024-01-05", day).period.start == datetime.date(2024, 1, 5)


def test_windows_files(load):
    assert load("\n", "\r\n", "utf-8-sig").model_dump() == load().model_dump()
    with pytest.raises(ValueError, match="not UTF-8"):
        load(encoding="utf-16")


def test_yaml_does_not_reinterpret_words_and_numbers(load):
    case = "map: no\n    qc: No\n    regions: {NO: [0, 010, 6e1, 70], 2024: [0, 1, 2, 3]}\n"
    config = load("map: false", case + "execution: {kind: pbs, interface: lo, walltime: 12:00:00}")
    case = config.cases["sst"]
    assert (case.map, case.qc, config.execution.walltime) == (False, False, "12:00:00")
    assert list(case.regions) == ["NO", "2024"]
    assert case.regions["NO"].box == [0, 10, 60, 70]


def test_short_forms(load):
    case = load("map: false", "metrics: kge, nse\n    qc: 4, 5\n    title:").cases["sst"]
    assert (case.metrics, case.qc, case.title) == (["kge", "nse"], [4, 5], None)
    assert load("    map: false\n").cases["sst"] == load().cases["sst"].model_validate({})


def test_environment_variables(load, monkeypatch, tmp_path):
    monkeypatch.setenv("WHERE", "/data")
    assert load("sat.nc", "${WHERE}/$$.nc").observations["sat"].files == ["/data/$.nc"]
    assert load().results == tmp_path / "results"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("map:", "regoins:", "line 9, cases.sst.regoins: There is no key 'regoins'. Did you mean"),
        ("period:", "Period:", "line 1, Period: There is no key 'Period'. Did you mean 'period'?"),
        ("  start", "\tstart", "line 2: there is a tab"),
        ("map: false", "map: no\n    map: yes", "line 10: the key 'map' is also on line 9"),
        ("2024-01-05", "05/01/2024", "line 2, period.start: Write the day '05/01/2024' as year"),
        ("2024-01-05", "2023-02-29", "There is no day 2023-02-29"),
        ("2024-01-05", "2024-01-05\n  end: 2023-01-01", "line 3, period.end: The end"),
        ("false", "maybe", "line 9, cases.sst.map: Give true, false, or the size of a box"),
        ("map: false", "metrics: [rsme]", "no metric 'rsme'. Did you mean 'rmse'?"),
        ("map: false", "baseline: mien", "cases.sst.baseline: There is no model 'mien'. Did you"),
        ("map: false", "depth_bins: [10, 0]", "rising edges"),
        ("map: false", "regions: {a: [0, 10, 50, 20]}", "line 9, cases.sst.regions.a: Region 'a'"),
        ("map: false", "leads: [1 week]", "in hours or days"),
        ("sst:", "../sst:", "A case's name is its folder's"),
        ("sst:", "store:", "A case's name is its folder's"),
        ("sat.nc", "$NOT_SET_ANYWHERE/a.nc", "variable NOT_SET_ANYWHERE is not set"),
        ("sat.nc", "*.nc", "line 6: expected alphabetic or numeric character, but found '.'. Put"),
        ("%Y%m%d", "{date:%Y%m%d}", "plain codes"),
        ("%Y%m%d", "%Y%M%d", "%M in 'runs/%Y%M%d.nc' is not one of"),
        ("cases:", "execution: {jobs: 4}\ncases:", "This is for `kind: slurm or pbs or lsf`"),
        ("cases:", "execution: slurm\ncases:", "Give the `interface`"),
        ("cases:", "execution: {memory: 8}\ncases:", "with its units"),
        ("cases:", 'execution: {queue: "a\\nb"}\ncases:', "one plain word"),
        (TEXT, "", "line 1, observations: This is needed"),
    ],
)
def test_mistakes(load, old, new, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        load(old, new)


@pytest.mark.parametrize(
    ("pattern", "name", "date"),
    [
        ("%Y/%m/a_%Y%m%d.nc", "2024/02/a_20240229.nc", "2024-02-29"),
        ("**/*%Y%j[ab].nc", "x/y/float_2024060a.nc", "2024-02-29"),
        ("./*%y%m%d%H_5%%.nc", "R99123106_5%.nc", "1999-12-31T06"),
        ("../*/m%Y-%m.nc", "m2024-03.nc", "2024-03-01"),
    ],
)
def test_patterns(tmp_path, pattern, name, date):
    folder = tmp_path / "50% [odd] *"
    for path in (folder / name, folder / "2024/02/a_20230228.nc", folder / "2024/02/a_20240231.nc"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    assert Pattern(pattern).find(folder, [2024], {}) == {str(folder / name): np.datetime64(date)}


@pytest.mark.parametrize("text", ["5/4", "1/0", "/4", "1", "-1/4"])
def test_bad_shards(text):
    with pytest.raises(ValueError, match="is not I/N"):
        Shard.parse(text)


def test_the_jobs_share_counts_and_not_the_nodes(monkeypatch):
    monkeypatch.setattr("dask.system.CPU_COUNT", 128)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "4")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "600")
    execution = Execution()
    assert (execution.usable_cores(), execution.usable_memory()) == (4, 2400 << 20)
    assert execution.periods_at_once() == 2
    assert Execution(cores=64, memory="1GB").usable_cores() == 4
    assert Execution(cores=64, memory="1GB").periods_at_once() == 1
