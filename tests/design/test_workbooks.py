"""Each kind of workbook gives the table that a CSV file would."""

import datetime
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

from bayesreg.errors import InputError
from bayesreg.io.files.sources import read_table

ODS = """<office:document-content xmlns:office="urn:oasis:names:tc:opendocument:xmlns:office:1.0"
xmlns:table="urn:oasis:names:tc:opendocument:xmlns:table:1.0"><office:body><office:spreadsheet>
<table:table table:name="Data">{}</table:table>
</office:spreadsheet></office:body></office:document-content>"""
# As LibreOffice writes a sheet that is formatted to its ends.
EMPTY_CELLS = '<table:table-cell table:number-columns-repeated="60"/>'
EMPTY_ROWS = f'<table:table-row table:number-rows-repeated="1048000">{EMPTY_CELLS}</table:table-row>'


def format_ods_row(*cells, before=""):
    kinds = {
        str: ("string", "string-value"),
        float: ("float", "value"),
        datetime.date: ("date", "date-value"),
    }
    cell = '<table:table-cell office:value-type="{}" office:{}="{}"/>'
    cells_xml = "".join(cell.format(*kinds[type(value)], value) for value in cells)
    return f"<table:table-row>{before}{cells_xml}{EMPTY_CELLS}</table:table-row>"


def write_ods(path, *rows):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr("content.xml", ODS.format("".join(rows)))
    return path


def test_ods_file_is_read_unless_it_exceeds_the_cell_limit(tmp_path):
    rows = (
        format_ods_row("Sales"),
        format_ods_row("day", "x"),
        format_ods_row(datetime.date(2024, 1, 5), 1.5),
        EMPTY_ROWS,
    )
    table = read_table(write_ods(tmp_path / "t.ods", *rows))
    assert table.to_dict("list") == {"day": [pd.Timestamp("2024-01-05")], "x": [1.5]}
    with pytest.raises(InputError, match="stray cells"):
        read_table(write_ods(tmp_path / "stray.ods", *rows, format_ods_row(1.0, before=EMPTY_CELLS)))


def test_xls_file_with_a_title_an_empty_row_and_an_empty_sheet():
    table = read_table(Path(__file__).with_name("titled.xls"))  # made-up rows, written with xlwt
    assert table.shape == (8, 5)
    first = {"region": "north", "day": pd.Timestamp("2024-01-05"), "price": 1.5, "units": 3, "sales": 1200.5}
    assert table.iloc[0].to_dict() == first


def test_workbook_with_two_tables_needs_the_sheet(tmp_path):
    path = tmp_path / "t.xlsx"
    with pd.ExcelWriter(path) as book:
        for year in 2023, 2024:
            pd.DataFrame({"y": [year], "x": [1]}).to_excel(book, sheet_name=str(year), index=False)
    with pytest.raises(InputError, match="`sheet`"):
        read_table(path)
    assert [read_table(path, sheet=sheet).y[0] for sheet in (2, "2024", 2023)] == [2024, 2024, 2023]


def test_workbook_over_the_cell_limit_is_rejected_before_loading(tmp_path):
    book = openpyxl.Workbook()
    for row in ("x", "y"), (1, 2), (3, 4):
        book.active.append(row)
    book.active["XFD1048576"].number_format = "0.0"
    book.save(tmp_path / "formatted.xlsx")
    assert read_table(tmp_path / "formatted.xlsx").shape == (2, 2)
    book.active["XFD1048576"] = 1
    book.save(tmp_path / "stray.xlsx")
    with pytest.raises(InputError, match="stray cells"):
        read_table(tmp_path / "stray.xlsx")


@pytest.mark.parametrize("epoch", [datetime.datetime(1899, 12, 30), datetime.datetime(1904, 1, 1)], ids=str)
def test_unformatted_serial_follows_the_workbooks_epoch(epoch, tmp_path, build_design):
    book, dates = openpyxl.Workbook(), [datetime.datetime(2024, 1, day) for day in (1, 2, 3)]
    book.epoch, serials = epoch, [(date - epoch).days for date in dates]
    book.active.append(["y", "mixed", "order_date", "start"])
    for mixed, serial in zip([dates[0], serials[1], dates[2]], serials, strict=True):
        book.active.append([serial, mixed, serial, serial])
    book.save(path := tmp_path / "dates.xlsx")
    design = build_design("y ~ mixed + order_date", path)
    assert design.frame.to_dict("list") == {"y": serials, "mixed": dates, "order_date": dates}
    encoder = build_design("y ~ start", {"y": serials, "start": dates}).encoder
    assert encoder.encode_table(path).X[:, 1].tolist() == [0, 1, 2]
