import csv
import io

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from oceanverify.io import open_dataset
from oceanverify.io.tables import parsing
from oceanverify.io.tables.reader import read_table

ROWS = "2024-02-01T06:00:00Z,-10.5,20,13.25\n2024-02-13T18:00:00Z,-10.5,20,\n"
HEADER = "time,lat,lon,sst\n"


@pytest.fixture
def table(tmp_path):
    def read(text):
        path = tmp_path / "table.csv"
        path.write_bytes(text.encode())
        return open_dataset(path)

    return read


@pytest.mark.parametrize(
    "text",
    [
        HEADER + ROWS,
        HEADER + "-,-,-,-\n" + ROWS,
        "\ufeff" + (HEADER + ROWS).replace("\n", "\r\n"),
        "Buoy 7, hourly\n# a comment, with, some, commas\n\n" + HEADER + ",,,\n" + ROWS + "\n",
        (HEADER + ROWS).replace(",", "\t"),
        "sep=;\n" + (HEADER + ROWS).replace(",", ";").replace(".", ","),
        HEADER + ROWS.replace(",\n", ",-999\n").replace("-10.5", "10.5 S"),
        HEADER + ROWS.replace("\n", "\n" + HEADER, 1).replace(",\n", ",#N/A\n"),
        ",Date,Time,Latitude,Longitude,sst\n0,01/02/2024,6:00,-10.5,20,13.25\n"
        "1,13/02/2024,18:00,-10.5,20,NA\n",
        HEADER + '2/1/2024 6:00 AM,-10.5,20,"13.25"\n2/13/2024 6:00 PM,-10.5,20,\n',
        HEADER + "1 Feb 2024 06:00,-10.5,20,13.25\n2024-02-14T04:00+10:00,-10.5,20,\n",
        "year,month,day,hour,lat,lon,sst\n2024,2,1,6,-10.5,20,13.25\n2024,2,13,18,-10.5,20,\n",
        "year,month,day,hr,lat,lon,sst\n2024,2,1,6,-10.5,20,13.25\n2024,2,13,18,-10.5,20,\n",
        "date,hour (h),lat,lon,sst\n2024-02-01,6,-10.5,20,13.25\n2024-02-13,18,-10.5,20,\n",
        "date,hour,lat,lon,sst\n1.2.2024,6:00,-10.5,20,13.25\n13.2.2024,18:00,-10.5,20,\n",
        "time (days since 2024-02-01),lat,lon,sst\n0.25,-10.5,20,13.25\n12.75,-10.5,20,\n",
    ],
)
def test_one_table_in_many_spellings(table, text):
    found = table(text)
    assert list(found.data_vars) == ["sst"]
    assert_array_equal(found["time"], np.array(["2024-02-01T06", "2024-02-13T18"], "M8[ns]"))
    assert_array_equal(found["latitude"], [-10.5, -10.5])
    assert_array_equal(found["sst"], [13.25, np.nan])


@pytest.mark.parametrize(
    "header",
    [
        "time,latitude,longitude,sst\nUTC,degrees_north,degrees_east,degree_C\n",
        "time (UTC),latitude (degrees_north),longitude (degrees_east),sst (degree_C)\n",
    ],
)
def test_both_erddap_headers_give_units(table, header):
    found = table(header + ROWS)
    assert found["sst"].attrs["units"] == "degree_C"
    assert found.sizes["obs"] == 2


def test_labels_flags_and_depths(table):
    found = table(
        "station,time,altitude (m),sst,sst_qc\n007,2024-01-01,-2,1,4\n8,2024-01-02,-3,2,\n"
    )
    assert list(found["station"].values) == ["007", "8"]
    assert_array_equal(found["depth"], [2, 3])
    assert_array_equal(found["sst_qc"], np.int8([4, -1]), strict=True)
    assert "conventions" not in found["sst_qc"].attrs


@pytest.mark.parametrize(
    ("text", "time", "variables"),
    [
        ("year,month,day,hour,min,sec,sst\n2024,2,1,6,30,5,1\n", "06:30:05", ["sst"]),
        ("date,hr,min,max\n2024-02-01,6,12,14\n", "06:00", ["min", "max"]),
        ("year,month,day,min\n2024,2,1,12\n", "00:00", ["min"]),
        ("time,hour,sst\n2024-02-01T06:30,16,1\n", "06:30", ["hour", "sst"]),
    ],
)
def test_only_the_parts_of_a_time_join_it(table, text, time, variables):
    found = table(text)
    assert found["time"].values == np.datetime64(f"2024-02-01T{time}")
    assert list(found.data_vars) == variables


def test_a_declared_order_settles_the_day_and_month(table):
    assert table("date (dd/mm/yyyy),sst\n01/02/2024,1\n")["time"].dt.month == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "01/02/2024,0,0,1\n", "line 2: '01/02/2024' .* day or the month"),
        (HEADER + "13/02/2024,0,0,1\n02/13/2024,0,0,1\n", "line 3: '02/13/2024' .* not a date"),
        (HEADER + "13/02/24,0,0,1\n", "line 2: .* four-digit year"),
        (HEADER + "45323.25,0,0,1\n", "line 2: '45323.25' .* plain number"),
        (HEADER + '2024-01-01,0,0,"1,234"\n', "line 2: '1,234' .* ambiguous"),
        (HEADER + ROWS + "2024-03-01,0,0,1O.2\n", r"line 4: '1O\.2' .* not a number"),
        (HEADER + ROWS + "2024-03-01,0,0,13,2\n", "line 4: .* 5 cells"),
        (HEADER + ROWS + "2024-03-01,0\n", "line 4: .* 2 cells"),
        (HEADER + "2024-01-01,120,30,1\n", "swapped"),
        ("time (AEST),sst\n2024-01-01,1\n", "'AEST'"),
        ("time,sst,sst\n2024-01-01,1,2\n", "more than one column 'sst'"),
        (HEADER + ROWS + "Total,-21,40,13.25\n", "line 4: 'Total'"),
        (HEADER + "2024.5,0,0,1\n", "plain number"),
        (HEADER + "1704067200,0,0,1\n", "plain number"),
        (HEADER + ROWS + "now,0,0,1\n", "line 4: 'now'"),
        (HEADER + ROWS + "2024,0,0,1\n", "line 4: '2024' .* plain number"),
        (HEADER + ROWS * 300 + "2024-03-01,0,0,1\x005\n", "line 602: .* not a number"),
        (HEADER + ROWS * 300 + '2024-03-01,"0,5",0\n', "line 602: .* 3 cells"),
        (HEADER + ROWS * 300 + '2024-03-01,0,0,"1,5"\n', "line 2: '-10.5' .* ambiguous"),
        (ROWS, "no row of column names"),
    ],
)
def test_doubtful_tables_say_where_and_why(table, text, message):
    with pytest.raises(ValueError, match=rf"table\.csv.*{message}"):
        table(text)


def test_floats_keep_their_last_digit(table):
    rng = np.random.default_rng(0)
    values = rng.normal(size=2000) * 10.0 ** rng.integers(-30, 30, 2000)
    text = "time;sst\n" + "".join(f"2024-01-01;{value!r}\n" for value in values.tolist())
    assert_array_equal(table(text)["sst"], values)
    assert_array_equal(table(text.replace(".", ","))["sst"], values)


ODD_CELLS = [
    *("", "NA", " NA ", "-", "nAn", "inf", "1e400", "True", "1_000", "1e", "+1", ".5", ",5"),
    *("1,234", "1.234", "1.234,5", "1 234", "−3", "007", "-999", "10.5 S", "9" * 25, "now", "2024"),
    *("2024-01", "2024-13-01", "2024-02-30", "2500-01-01", "2024-02-01T06:00+10:00", "01/02/2024"),
    *("6:00", "Total", 'a"b', "a\nb", "é", "# x"),
]


def random_table(rng):
    """A plain table with up to two odd cells, and perhaps an odd row."""

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    mark, clock = pick(".", ".", ","), pick("", "T06:30:00Z", " 06:30")
    makers = {
        "time": lambda: f"2024-02-{rng.integers(1, 29):02}{clock}",
        "lat": lambda: f"{rng.uniform(-90, 90):.3f}".replace(".", mark),
        "sst": lambda: pick("", repr(rng.normal()), repr(rng.normal())).replace(".", mark),
        "count": lambda: str(rng.integers(2**62)),
        "station": lambda: f"{rng.integers(20):03}",
        "sst_qc": lambda: pick("1", "4"),
        "note": lambda: pick("calm", "rain, hail"),
    }
    names = rng.permutation(list(makers))[: rng.integers(2, 6)].tolist()
    rows = [[makers[name]() for name in names] for _ in range(pick(1, 5, 5, 5, 5, 420))]
    for _ in range(pick(0, 1, 1, 2)):
        pick(rows[0], rows[-1])[rng.integers(len(names))] = pick(*ODD_CELLS)
    if rng.random() < 0.4:
        odd = pick(
            [], [""] * 7, ["NA"] * len(names), names, rows[0][:-1], [*rows[0], pick("", "3")]
        )
        rows.insert(pick(0, len(rows) // 2, len(rows)), odd)
    csv.writer(
        text := io.StringIO(),
        delimiter=pick(",", ";", "\t"),
        lineterminator=pick("\n", "\r\n", "\r"),
        quoting=pick(csv.QUOTE_MINIMAL, csv.QUOTE_MINIMAL, csv.QUOTE_ALL),
    ).writerows([names, *rows])
    return text.getvalue()


@pytest.mark.filterwarnings("error")
def test_what_the_parser_types_is_what_the_text_says(tmp_path, monkeypatch):
    def outcome():
        try:
            fields = read_table(str(path)).fields
        except ValueError as error:
            return str(error)
        return {name: (field.array.dtype, field.array.tobytes()) for name, field in fields.items()}

    path, rng, opened = tmp_path / "table.csv", np.random.default_rng(0), 0
    for _ in range(400):
        path.write_bytes(random_table(rng).encode())
        found = outcome()
        with monkeypatch.context() as patch:  # check every row, and read every cell as text
            patch.setattr(parsing.Table, "_has_only_observations", lambda self: False)
            patch.setattr(parsing, "_numbers", lambda column: None)
            patch.setattr(parsing, "_is_iso_date", lambda cell: False)
            assert found == outcome(), path.read_bytes()
        opened += isinstance(found, dict)
    assert 150 < opened < 350


@pytest.mark.parametrize("day", ["date\n2024-02-01", "year,month,day\n2024,2,1"])
def test_a_clock_of_another_name_is_not_taken_for_a_label(table, day):
    names, values = day.split("\n")
    with pytest.raises(ValueError, match="'time_local' looks like one"):
        table(f"{names},time_local,sst\n{values},18:30,13.25\n")
