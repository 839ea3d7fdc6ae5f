import csv
import io
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import oceanverify as ov
from oceanverify.description import describe
from oceanverify.io.tables import columns

ROWS = "2024-02-01T06:00:00Z,-10.5,20,13.25\n2024-02-13T18:00:00Z,-10.5,20,\n"
HEADER = "time,lat,lon,sst\n"


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.setattr(columns, "PIECE_BYTES", 8000)

    def read(text, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(text.encode())
        return ov.open_dataset(path, **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        HEADER + ROWS,
        HEADER + "-,-,-,-\n" + ROWS,
        "\ufeff" + (HEADER + ROWS).replace("\n", "\r\n"),
        "Buoy 7, hourly\n# a comment, with, some, commas\n\n" + HEADER + ",,,\n" + ROWS + "\n",
        HEADER + ROWS + "   \n, , , \n",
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
        "Name,Buoy\nNumber,7\nTime_zone,UTC\nsst=Sea temperature\n" + HEADER + ROWS,
        "Logger,CR1000,serial,abc\n" + HEADER + "UTC,-,-,-\n" + ROWS.replace("\n", ",,\n"),
        "# " + HEADER + ROWS,
        "  " + (HEADER + ROWS.replace(",\n", ",NaN\n")).replace(",", "   "),
        "# missing_value: 20.5\n" + HEADER + ROWS.replace(",\n", ",20.5\n"),
        "time (UTC+10),lat,lon,sst\n2024-02-01 16:00,-10.5,20,13.25\n2024-02-14 04:00,-10.5,20,\n",
        "Time zone: UTC-03:30\n" + HEADER + "2024/02/01 02:30,-10.5,20,13.25\n"
        "2024/02/13 14:30,-10.5,20,\n",
        "local time,time,lat,lon,sst\n" + "".join("2024-03-01T00," + r for r in ROWS.splitlines(1)),
        "time,lat (deg S),lon,sst\n" + ROWS.replace("-10.5", "10.5"),
        "YYYY,MM,DD,hh,mm,lat,lon,sst\n2024,2,1,6,0,-10.5,20,13.25\n2024,2,13,18,0,-10.5,20,\n",
        "date,time,lat,lon,sst\n2024-02-01 00:00:00,6:00 AM,-10.5,20,13.25\n"
        "2024-02-13 00:00:00,6:00 PM,-10.5,20,\n",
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
        (HEADER + ROWS + '2024-03-01,0,0,"1\n', "never closed"),
        ("Time_zone,AST\ntime,sst\n2024-01-01,1\n", "'AST'"),
        ("time_local,sst\n2024-01-01T06:00,1\n", "'local'"),
        ("date,time,sst\n2024-01-01,0630,1\n", "'time' looks like one"),
        ("year,month,day,sst\n2023,2,29,1\n", "line 2: '29' .* not a day of that month"),
        ("date,hour,sst\n2024-01-01,630,1\n", "line 2: '630' .* no hour"),
        (HEADER + ROWS + "oops,oops,oops,oops\n" + ROWS, "line 4: 'oops'"),
        ("time,depth,ctdprs (dbar)\n2024-01-01,4000,5\n", "depth of the bed"),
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


@pytest.mark.filterwarnings("error")
def test_tables_give_back_what_was_written(table):
    """Any delimiter, quoting, line ending, decimal mark and order of columns, amid odd rows."""
    rng = np.random.default_rng(0)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    for _ in range(40):
        count, mark = pick(1, 5, 420), pick(".", ".", ",")
        truth = {
            "time": np.datetime64("2024-02-13T00:00") + rng.permutation(9999)[:count],
            "x": np.where(rng.random(count) < 0.2, np.nan, rng.normal(size=count)),
            "station": np.strings.zfill(rng.integers(20, size=count).astype(str), 3),
            "note": rng.choice(["calm", 'rain, "hail"; fog', "two\nlines"], count),
        }
        form, gap = pick("%FT%TZ", "%F %H:%M", "%d.%m.%Y %H:%M"), pick("", "NA", " NaN ")
        cells = truth | {
            "time": [time.strftime(form) for time in truth["time"].tolist()],
            "x": [repr(x).replace(".", mark).replace("nan", gap) for x in truth["x"].tolist()],
        }
        names = rng.permutation(list(truth)).tolist()
        rows = list(zip(*map(cells.get, names), strict=True))
        rows.insert(pick(1, count // 2 + 1), pick([], [""] * 7, names, []))
        csv.writer(
            text := io.StringIO(),
            delimiter=pick(",", ";", "\t"),
            lineterminator=pick("\n", "\r\n"),
            quoting=pick(csv.QUOTE_MINIMAL, csv.QUOTE_ALL),
        ).writerows([names, *rows])
        found = table(pick("", "A title\n\n", "# note: 1\n") + text.getvalue())
        for name, values in truth.items():
            assert_array_equal(found[name], values, text.getvalue()[:400])


def test_the_best_of_two_times_is_taken_and_a_tie_is_not(table):
    found = table("timestamp,time,sst\n1706767200,2024-02-01T06:00Z,1\n")
    assert found["time"].values == np.datetime64("2024-02-01T06")
    assert found["timestamp"].values == 1706767200
    tied = table("deployed,read,lat,lon,sst\n2024-01-01T00:00,2024-02-01T06:00,0,0,1\n")
    assert "time" not in tied.coords
    assert "declare" in str(describe(tied))


def test_a_preamble_places_the_station(table):
    found = table("Station: A7\nLatitude: 44.5 N\nLongitude: 63.5 W\nSensor depth (ft): 10\n"
                  "time,temp\n2024-01-01,1\n")  # fmt: skip
    place = [found[name].item() for name in ("platform", "latitude", "longitude", "depth")]
    assert place == ["A7", 44.5, -63.5, pytest.approx(3.048)]
    canadian = table(
        "Station_Number,490\nLatitude_Decimal_Degrees,44.5\nLongitude_Decimal_Degrees,63.5\n"
        "Datum,CD\nTime_zone,UTC\nObs_date,SLEV(metres)\n2003/01/01 05:00,0.57,\n"
    )
    assert (canadian["longitude"].item(), canadian["SLEV"].attrs["datum"]) == (-63.5, "CD")


@pytest.mark.parametrize(
    ("name", "written", "kept"),
    [
        ("x", [3, 5, -999, -99.9, 9999, -32767, 1e20], [3, 5]),
        ("x", [-999] * 3, []),
        ("x", [20, 60, 99], [20, 60, 99]),
        ("x", [-998, -999, -1000], [-998, -999, -1000]),
        ("x", [-998, -999, -999, -1000], [-998, -1000]),
        ("x (Pa)", [101325, 99999], [101325, 99999]),
        ("slp (Pa)", [99999], [99999]),
        ("sst (degC)", [20] * 9 + [-999], [20] * 9 + [-999]),  # for scoring to count
        ("WVHT (m)", [1.5, 99, 99], [1.5]),
        ("depth", [5, 999, -999], [5, 999]),
        ("longitude", [-20, -99.9, -999], [-20, -99.9]),
    ],
)
def test_numbers_typed_for_gaps(table, name, written, kept):
    found = table(f"time,{name}\n" + "".join(f"2024-01-01,{value}\n" for value in written))
    assert_array_equal(found[name.split()[0]].dropna("obs"), kept)


@pytest.mark.parametrize(
    ("header", "when", "minute"),
    [
        ("#YY  MM DD hh mm WDIR WVHT PRES\n#yr  mo dy hr mn degT m hPa", "1998 02 01 06 30", 30),
        ("YY MM DD hh WDIR WVHT   PRES", "98 02 01 06", 0),
    ],
)
def test_ndbc(table, header, when, minute):
    found = table(f"{header}\n{when}  99 99.00  999.0\n{when} 999  1.50 9999.0\n", position=(4, 5))
    assert (found["time"] == np.datetime64(f"1998-02-01T06:{minute:02}")).all()
    assert_array_equal(found.to_dataarray(), [[99, np.nan], [np.nan, 1.5], [999, np.nan]])
    assert "depth" not in found.coords
    assert found["WVHT"].attrs["units"] == "m"


def test_ocean_data_view(table):
    found = table(
        "//<Version>ODV Spreadsheet</Version>\n"
        "Cruise|Station|Type|yyyy-mm-ddThh:mm:ss.sss|Longitude [degrees_east]|Latitude"
        " [degrees_north]|Depth [m]|QV:SEADATANET|Water temp [degC]|QV:SEADATANET\n"
        "A|1|C|2024-02-01T06:00:00.000|20|10|5|1|13|1\n||||||10|4|12|1\n||||||15|1|11|4\n"
        "A|2|C|2024-02-02T06:00:00.000|21|11|5|1|14|2\n".replace("|", "\t")
    )
    assert_array_equal(found["latitude"], [10, 10, 10, 11])
    assert_array_equal(found["time"].dt.day, [1, 1, 1, 2])
    assert_array_equal(found.verify(error="Water temp").n(dim=[]), [1, 0, 0, 1])


def test_a_long_cell_costs_its_own_length(table):
    text = "time,sst,note\n2024-01-01,1," + "x" * 200_000 + "\n" + "2024-01-02,1,ok\n" * 5000
    table(HEADER + ROWS)
    tracemalloc.start()
    found = table(text)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(found["note"].values[0]) == 200_000
    assert peak < 30 * len(text)


@pytest.mark.parametrize("day", ["date\n2024-02-01", "year,month,day\n2024,2,1"])
def test_a_clock_of_another_name_is_not_taken_for_a_label(table, day):
    names, values = day.split("\n")
    with pytest.raises(ValueError, match="'clock' looks like one"):
        table(f"{names},clock,sst\n{values},18:30,13.25\n")


@pytest.mark.parametrize("last", ["2024-02-02, 2.5", "2024,2.5"])
def test_a_row_far_down_may_differ_from_the_first_ones(table, last):
    text = "time,sst\n" + "2024-02-01,1.5\n" * 1000 + last + "\n"
    if " " in last:
        assert table(text)["sst"].values[-2:].tolist() == [1.5, 2.5]
    else:
        with pytest.raises(ValueError, match="line 1002: '2024' in 'time' is a plain number"):
            table(text)


def test_a_column_has_one_type_in_every_piece(table):
    rows = "2024-02-01;2;\n" * 1000 + "2024/02/02;2,5;calm"
    found = table("time;sst;remark\n" + rows).isel(obs=[0, -1])
    assert found["sst"].values.tolist() == [2, 2.5]
    assert found["remark"].values.tolist() == ["", "calm"]
    assert found["time"].dt.day.values.tolist() == [1, 2]


def test_a_table_without_rows_has_no_points(table):
    assert table(HEADER).sizes["obs"] == 0
