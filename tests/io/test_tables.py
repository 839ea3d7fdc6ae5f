import numpy as np
import pytest
from numpy.testing import assert_array_equal

from oceanverify.io import open_dataset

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
        (ROWS, "no row of column names"),
    ],
)
def test_doubtful_tables_say_where_and_why(table, text, message):
    with pytest.raises(ValueError, match=rf"table\.csv.*{message}"):
        table(text)
