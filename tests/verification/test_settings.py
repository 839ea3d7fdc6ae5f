"""Limits on configs, what may be published of them, and which settings shape a stored period."""

import json
import pickle
import re

import pytest
import yaml

from oceanverify.batch.config import Config, load_config
from oceanverify.cli.flags import sections_in
from oceanverify.spelling import declaration, spelled_as, typed
from oceanverify.verification import Case

HEAD = "models: {m: a.nc}\nobservations: {o: b.nc}\n"
DOUBLINGS = "".join(f"a{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, 30))
CHAIN = "".join(f"a{i}: &a{i} [*a{i - 1}]\n" for i in range(1, 3000))


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "c.yaml").write_text(text)
        return load_config(tmp_path / "c.yaml")

    return load


@pytest.fixture
def recipe(load):
    return lambda case, head=HEAD: load(f"{head}cases: {{c: {{{case}}}}}").recipes()["c"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("title: " + "[" * 5000 + "]" * 5000, "at most 32 levels"),
        ("title: " + "{a: " * 5000, "at most 32 levels"),
        ("a0: &a0 [1]\n" + CHAIN, "at most 32 levels"),
        ("a0: &a0 [1]\n" + DOUBLINGS, "at most 200,000 values"),
        ("title: &a {x: *a}", "within its own anchor"),
        ("title: &a {<<: *a}", "within its own anchor"),
        ("title: !!timestamp x", "Leave out the tag"),
        ("title: !!python/object:os.system x", "Leave out the tag"),
        ("#" * 2_000_001, "too long"),
        ("title: a\n---\ntitle: b", "line 2"),
        ("? [a]\n: b", "line 1"),
        ("- a\n- b", "Expected lines of `key: value`"),
        ("title:\N{NO-BREAK SPACE}a\ncases: b", "Line 1 has a no-break space"),
    ],
    ids=range(13),
)
def test_yaml_that_no_config_needs_is_refused_in_one_line(load, text, message):
    with pytest.raises(ValueError, match=re.escape(message)) as refusal:
        load(text)
    assert len(str(refusal.value).splitlines()) == 1


def test_many_cases_may_share_an_anchor(load):
    regions = ", ".join(f"r{i}: [{i}, {i + 1}, 0, 1]" for i in range(20))
    copies = "".join(f"  c{i}: {{<<: *first, title: t{i}}}\n" for i in range(30))
    config = load(f"{HEAD}cases:\n  first: &first {{regions: {{{regions}}}}}\n{copies}")
    assert [len(case.regions) for case in config.cases.values()] == [20] * 31


def test_published_settings_hold_no_comment_and_no_secret(load, monkeypatch):
    monkeypatch.setenv("SECRET", "MADE-UP-1")
    config = load(
        "# MADE-UP-2\n"
        "models:\n"
        "  m: {files: 's3://bucket/${SECRET}/a.nc', storage_options: {secret: MADE-UP-3}}\n"
        "observations: {o: 'https://me:MADE-UP-4@example.org/b.nc?token=MADE-UP-5'}\n"
        "cases: {c: {mask: 'https://me:MADE-UP-6@example.org/${SECRET}/m.nc:sea', qc: no}}\n"
        "execution: {kind: slurm, interface: lo, prologue: export TOKEN=MADE-UP-7}\n"
    )
    assert "MADE-UP" not in config.published() + json.dumps(config.recipes()["c"].canonical())
    assert yaml.safe_load(config.published())["models"] == {
        "m": {"files": "s3://bucket/${SECRET}/a.nc"}
    }
    assert load(config.published()).cases["c"].qc is False


def test_storage_options_get_their_types_but_credentials_stay_text(load):
    options = "{anon: true, secret: 0123, client_kwargs: {timeout: 30}, headers: {X-Id: 7}}"
    config = load(
        f"models: {{m: {{files: 's3://a/b.nc', storage_options: {options}}}}}\n"
        "observations: {o: b.nc}\ncases: {c: }"
    )
    assert config.models["m"].storage_options == {
        "anon": True,
        "secret": "0123",
        "client_kwargs": {"timeout": 30},
        "headers": {"X-Id": "7"},
    }


@pytest.mark.parametrize(
    ("short", "long"),
    [
        ("qc: 'flags=reject:land,ice'", "qc: {flags: {reject: [land, ice]}}"),
        ("mask: 'in/m.nc:basin=2'", "mask: {file: in/m.nc, variable: basin, equals: 2.0}"),
        ("by: [time.month, depth=0,100]", "by: [{name: time.month}, {depth: [0, 100]}]"),
        ("variable: 'a,b'", "variable: [a, b]"),
        ("metrics: [csi:0.1,0.2, rmse]", "metrics: ['csi:0.1,0.2', rmse]"),
        ("superob: 'km=25,minutes=5'", "superob: {km: 25, minutes: 5}"),
        ("remove_offset: yes", "remove_offset: {by: []}"),
        ("exclude: '1,2'", "exclude: [{platform: 1}, {platform: 2}]"),
        ("regions: {a: '0,0;1,0;1,1'}", "regions: {a: [[0, 0], [1, 0], [1, 1]]}"),
    ],
)
def test_a_key_takes_the_text_of_its_flag(recipe, short, long):
    assert recipe(short).case.model_dump() == recipe(long).case.model_dump()


def test_declarations_that_switch_something_off(load):
    text = "models: {m: {files: a.nc, declare: {land: no, depth: false}}}\n"
    config = load(text + "observations: {o: b.nc}\ncases: {c: }")
    assert config.models["m"].declare == {"land": False, "depth": False}


def test_a_shared_parameter_goes_only_where_none_is_given(recipe):
    case = recipe("metrics: [csi, pod:0.5, fss:window=3, rmse], threshold: 0.15").case
    assert [request.arguments.get("threshold") for request in case.requests] == [
        0.15,
        0.5,
        0.15,
        None,
    ]


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("threshold: 1", "cases.c.threshold: None of the metrics takes this"),
        ("variable: a, variables: [a, b]", "leave `variable` out"),
        ("variable: isotherm_depth:deep", "cases.c.variable: "),
        ("variables: [a, a]", "One comes twice"),
        ("vector: v", "Name the first component"),
        ("by: depth=shallow", "numbers or dates"),
        ("space: cubic", "cases.c.space: There is no way to match places 'cubic'"),
        ("transform: sqrt", "log, boxcox"),
        ("screen: {by: platform}", "a limit as `outliers`"),
        ("exclude: [{start: 2024-02-01, end: 2024-01-01}]", "is before the start"),
        ("map: 0", "the size of a box"),
        ("error: e", "files that hold the errors"),
        ("mdt: {fille: a.nc}", "cases.c.mdt.fille: There is no key 'fille'"),
        ("intervals: contingency:1", "only metrics have intervals"),
        ("metrics: anomaly_correlation, climatology: {climatology_of: x}", "no model with files"),
    ],
)
def test_mistakes(recipe, case, message):
    with pytest.raises(ValueError, match=re.escape(message)) as refusal:
        recipe(case)
    assert len(str(refusal.value).splitlines()) == 1


WHOLE_RECORD = [
    "whole_record: true",
    "screen: {outliers: 5}",
    "detide: true",
    "superob: 25",
    "remove_offset: true",
    "remove_drift: true",
    "transform: boxcox",
    "metrics: mad",
    "debias: true",
    "decomposition: temporal",
    "likelihood: true",
    "drift: 3",
    "metrics: csi, threshold: {climatology_of: m, quantile: 0.9}",
]


@pytest.mark.parametrize("case", WHOLE_RECORD)
def test_what_needs_the_whole_record_is_refused_where_files_get_deleted(recipe, case):
    assert recipe(case).whole_record
    with pytest.raises(ValueError, match="needs all the pairs at once"):
        recipe(case, "models: {m: a.nc}\nobservations: {o: {files: '%Y%m%d.nc', rolling: true}}\n")


def test_each_key_either_changes_what_is_stored_or_only_the_tables(recipe):
    only_the_tables = {
        "title": "title: A",
        "start": "start: 2024-01-01",
        "observations": "observations: o",
        "metrics": "metrics: [kge, mse]",
        "baseline": "baseline: m",
        "intervals": "intervals: {level: 0.5}",
        "decomposition": "decomposition: systematic",
    }
    stored = [
        *WHOLE_RECORD,
        *("delayed: o", "models: [m]", "variable: a", "variable: a, vector: b", "leads: 1d"),
        *("space: nearest", "time: day", "mdt: 1", "qc: 5", "exclude: 1", "mask: a", "mask: a=1"),
        *("weights: area", "weights: volume", "members: each", "dim: time", "by: platform"),
        *("regions: {a: [0, 1, 2, 3]}", "depth_bins: [0, 1]", "map: true", "platforms: true"),
        *("metrics: within:1", "metrics: within:2", "metrics: csi, threshold: 1"),
        "metrics: anomaly_correlation, climatology: c.nc",
        "metrics: spread_skill, observation_error: 1",
    ]
    forms = [json.dumps(recipe(case).canonical()) for case in ["", *stored]]
    assert len(set(forms)) == len(forms)
    for case in only_the_tables.values():
        assert json.dumps(recipe(case).canonical()) == forms[0], case
    tried = {key for case in stored for key in yaml.safe_load(f"{{{case}}}")}
    assert Case.model_fields.keys() - tried - only_the_tables.keys() == {"variables", "error"}


def test_a_recipe_can_be_sent_to_a_worker(recipe):
    sent = recipe("metrics: [within:1, csi:2], mask: m.nc:sea, regions: {a: [0, 1, 2, 3]}")
    assert not sent.whole_record
    assert pickle.loads(pickle.dumps(sent)).canonical() == sent.canonical()


def test_every_key_is_described():
    waiting, keys = [Config], []
    while waiting:
        keys += (fields := waiting.pop().model_fields.items())
        waiting += [inner for _, field in fields for inner in sections_in(field.annotation)]
    assert len(keys) > 100
    assert not [name for name, field in keys if not field.description]


@pytest.mark.parametrize(
    ("spelling", "option", "call"),
    [
        ("python", "variable=('a', 'b')", "ov.declare(observations, units={'t': 'K'})"),
        ("flags", "--variable a,b", "--declare observations.units.t=K"),
        ("config", "`variable: [a, b]`", "`declare: {units: {t: K}}` beside the `files` of the"),
    ],
)
def test_remedies_are_spelled_as_typed(spelling, option, call):
    with spelled_as(spelling):
        assert typed(variable=("a", "b")) == option
        assert declaration("observation", units={"t": "K"}).startswith(call)
