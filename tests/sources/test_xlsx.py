"""Excel files, as openpyxl reads them."""

from datetime import datetime, time

import openpyxl
import pytest

# A value, what the cell holds, and its type: a number, a string, a boolean or a date.
CELLS = [
    ("'=1+1'", "=1+1", "s"),
    ("'007'", "007", "s"),
    ("' <a> & é '", " <a> & é ", "s"),
    ("null::int", None, "n"),
    ("true", True, "b"),
    ("-999999999999999", -999999999999999, "n"),
    ("9007199254740993", "9007199254740993", "s"),
    ("12.5::decimal(38, 20)", 12.5, "n"),
    ("12345678901234.56", "12345678901234.56", "s"),
    ("0.1::real", 0.1, "n"),
    ("'nan'::double", "NaN", "s"),
    ("date '1900-03-01'", datetime(1900, 3, 1), "d"),
    ("date '1900-02-28'", "1900-02-28", "s"),
    ("date 'infinity'", "infinity", "s"),
    ("time '01:02:03'", time(1, 2, 3), "d"),
    ("timestamp '2025-03-01 14:30:00.25'", datetime(2025, 3, 1, 14, 30, 0, 250000), "d"),
    ("timestamp '9999-12-31 23:59:59.999'", "9999-12-31 23:59:59.999", "s"),
    ("timestamptz '2025-03-01 14:30:00+00'", datetime(2025, 3, 1, 14, 30), "d"),
    ("['a', null]", '["a",null]', "s"),
]


def sheet(project, sql):
    project.run("export", "--query", sql, "out.xlsx")
    return openpyxl.load_workbook(project.root / "out.xlsx").active


def test_cells_have_their_values_types(project):
    names, cells = sheet(project, "select " + ", ".join(f'{sql} as "={at}"' for at, (sql, *_) in enumerate(CELLS))).rows
    assert [(name.value, name.data_type) for name in names] == [(f"={at}", "s") for at in range(len(CELLS))]
    assert [(cell.value, cell.data_type) for cell in cells] == [cell[1:] for cell in CELLS]


def test_an_instant_shows_its_zone(project):
    project.profile(settings={"TimeZone": "Europe/Paris"})
    sql = "select timestamptz '2025-03-01 14:30:00+00' as t"
    project.run("query", sql, "--output", "answer.xlsx")
    cells = [sheet(project, sql)["A2"], openpyxl.load_workbook(project.root / "answer.xlsx").active["A2"]]
    shown = [(cell.value.hour, cell.number_format.split()[-1]) for cell in cells]
    assert shown == [(14, '"UTC"'), (15, '"Europe/Paris"')]


@pytest.mark.parametrize("count", [0, 20_000])
def test_every_row_is_written_in_order(project, count):
    found = sheet(project, f"select i from range({count}) t(i) order by i").values
    assert list(found) == [("i",), *((i,) for i in range(count))]


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("select repeat('x', 32768) as long", "row 1 of column `long`"),
        ("select null::int as i from range(1048576)", "a sheet holds 1048575 rows"),
    ],
)
def test_what_a_sheet_cannot_hold_is_an_error(project, sql, cause):
    assert cause in project.run("export", "--query", sql, "out.xlsx", fails=True)
    assert not (project.root / "out.xlsx").exists()
