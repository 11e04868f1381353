"""Irregular files give the design of the clean file, or an error that names the option to set."""

import contextlib
import gzip
import inspect
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from bayesreg.errors import BayesregError, InputError
from bayesreg.io.files.reading import read_blocks
from bayesreg.io.files.sources import read_table
from bayesreg.io.read_options import ReadOptions
from bayesreg.io.selection import ColumnSelection

CLEAN = """region,day,price,sales
north,2024-01-05,1.5,1200
Zürich,2024-01-13,2.25,950
north,2024-02-01,,1000
Zürich,2024-02-02,10.0,23000
"""
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
FORMULA = "sales ~ region + day + price"
FILES = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": SEMICOLONS,
    "dots for thousands": SEMICOLONS.replace("1200", "1.200").replace("23000", "23.000"),
    "commas for thousands": CLEAN.replace("1200", '"1,200"').replace("23000", '"23,000"'),
    "quoted decimal commas": CLEAN.replace("1.5", '"1,5"').replace("2.25", '"2,25"').replace("10.0", "10"),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "title": "Sales by region, 2024\n\n" + CLEAN,
    "padded title": "Sales;;;\nExported;2024-03-01;;\n;;;\n" + SEMICOLONS,
    "title that names a column": "sales\n" + CLEAN,
    "spaces and decimal commas": SEMICOLONS.replace(";;", ";NA;").replace(";", " "),
    "titles over spaces": "Sales\nIn euros\n" + CLEAN.replace(",,", ",NA,").replace(",", " "),
    "comment": "# made by hand, in March\n" + CLEAN,
    "excel's hint": "sep=;\n" + SEMICOLONS,
    "markdown fence": f"```csv\n{CLEAN}```\n",
    "a title with commas": "Sales, by region, by day, by price, in euros\n" + SEMICOLONS,
    "a cell of many lines": CLEAN.replace("sales\n", "sales,note\n").replace(
        "1200", '1200,"' + "a; b\n" * 9 + '"'
    ),
    "long preamble": "A line about the data\n" * 12 + SEMICOLONS,
    "a semicolon in a name": CLEAN.replace("\n", ",1\n").replace("sales,1", "sales,tax (EUR; net)"),
    "bars in a cell": CLEAN.replace("\n", ",a|b|c|d|e|f|g\n").replace("sales,a|b|c|d|e|f|g", "sales,tags"),
    "full-width letters": CLEAN.replace("north,2024-02", "\uff4eorth,2024-02").replace("day", "\uff44ay"),
    "a final stop": CLEAN.replace("north,2024-02", "north.,2024-02"),
    "a date without its format": CLEAN.replace("2024-01-13", "45304"),
    "dates as digits": CLEAN.replace("2024-01-", "202401").replace("2024-02-", "202402"),
    "chinese dates": CLEAN.replace("2024-01-05", "2024年1月5日").replace("2024-01-13", "2024年1月13日"),
    "currencies": CLEAN.replace("1.5", "Rs.1.5").replace("2.25", "Rs. 2.25").replace("950", "950 kr"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below": CLEAN.replace("0\n", "0,,\n"),
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "written index": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "header case": CLEAN.replace("region", "Region").replace("sales", "SALES"),
    "label case": CLEAN.replace("north,2024-02", "NORTH,2024-02"),
    "day first": CLEAN.replace("2024-01-05", "05/01/2024").replace("2024-01-13", "13/01/2024"),
    **{
        f"missing as {cell}": CLEAN.replace(",,", f",{cell},")
        for cell in ("NA", "n/a", "NULL", "-", ".", "#N/A")
    },
}


def assert_matches_clean_design(design):
    assert design.encoder.mean.names == ("Intercept", "region[T.Zürich]", "day", "price")
    assert_array_equal(design.X, [[1, 0, 0, 1.5], [1, 1, 8, 2.25], [1, 1, 28, 10]])
    assert_array_equal(design.y, [1200, 950, 23000])
    assert design.n_dropped == 1


@pytest.mark.parametrize("name", FILES)
def test_file_gives_the_clean_design(name, write_file, build_design):
    path = write_file(FILES[name])
    assert_matches_clean_design(build_design(FORMULA, path, missing="drop"))
    assert_matches_clean_design(build_design(FORMULA, read_table(path), missing="drop"))


def test_other_formats(write_file, tmp_path, build_design):
    frame = read_table(write_file(CLEAN))
    frame.set_index("day").to_parquet(tmp_path / "t.parquet")
    frame.to_excel(tmp_path / "t.xlsx", index=False)
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    with pd.ExcelWriter(tmp_path / "titled.xlsx") as book:
        pd.DataFrame({"Notes": ["About", "this"]}).to_excel(book, sheet_name="Cover", index=False)
        pd.DataFrame({"Sales in 2024": []}).to_excel(book, sheet_name="Data", index=False)
        frame.to_excel(book, sheet_name="Data", index=False, startrow=3, startcol=1)
    for name in "t.parquet", "t.xlsx", "titled.xlsx", "t.csv.gz":
        assert_matches_clean_design(build_design(FORMULA, tmp_path / name, missing="drop"))
        assert_matches_clean_design(build_design(FORMULA, read_table(tmp_path / name), missing="drop"))
        with pytest.raises(InputError, match="Did you mean 'price'"):
            build_design("sales ~ prices", tmp_path / name)


@pytest.mark.parametrize(
    ("text", "encoding", "option"),
    [
        (CLEAN, "cp1252", {"encoding": "cp1252"}),
        (CLEAN, "utf-16", {"encoding": "utf-16"}),
        (CLEAN.replace("ü", "u\u0308"), "utf-16-le", {"encoding": "utf-16-le"}),
        (CLEAN + "Total,,,26150\n", "utf-8", {"skip_footer": 1}),
        (CLEAN + ",,13.75,26150\n", "utf-8", {"skip_footer": 1}),
        (CLEAN.replace("2024-", "24-"), "utf-8", {"date_format": "%y-%m-%d"}),
        (CLEAN.replace(",", "~"), "utf-8", {"separator": "~"}),
    ],
)
def test_error_names_the_option_that_resolves_it(text, encoding, option, write_file, build_design):
    path = write_file(text, encoding=encoding)
    with pytest.raises(InputError, match=f"`{next(iter(option))}`"):
        build_design(FORMULA, path, missing="drop")
    assert_matches_clean_design(build_design(FORMULA, path, option, missing="drop"))


@pytest.mark.parametrize(
    ("text", "mark"), [("y;x\n1;1.200\n2;3.400\n", ","), ('y,x\n1,"1,200"\n2,"3,400"\n', ".")]
)
def test_ambiguous_decimal_mark_is_rejected(text, mark, write_file, build_design):
    with pytest.raises(InputError, match="`decimal`"):
        build_design("y ~ x", write_file(text))
    assert build_design("y ~ x", write_file(text), {"decimal": mark}).X[:, 1].tolist() == [1200, 3400]


def test_date_format_and_missing_values_options(write_file):
    path = write_file("day,x,g\n20240105,-999,NA\n20240106,2.5,a\n")
    frame = read_table(path, date_format="%Y%m%d", missing_values=[-999])
    assert frame.day.tolist() == [pd.Timestamp("2024-01-05"), pd.Timestamp("2024-01-06")]
    assert (frame.x.isna().tolist(), frame.g.tolist()) == ([True, False], ["NA", "a"])


def test_text_columns_are_not_parsed(write_file, build_design):
    path = write_file("y,store,version,area,care\n1,007,1.1,NA,None\n2,NA,1.10,EU,NA\n3,a/b,1.1,EU,drug\n")
    frame = read_table(path, text_columns=["store", "version"])
    assert frame[["store", "version", "area"]].to_numpy().T.tolist() == [
        ["007", "NA", "a/b"],
        ["1.1", "1.10", "1.1"],
        ["NA", "EU", "EU"],
    ]
    assert frame.care.isna().tolist() == [False, True, False]
    assert build_design("y ~ (1 | version)", path).encoder.groups[0].levels == ("1.1", "1.10")
    with pytest.raises(InputError, match="`text_columns`"):
        build_design("y ~ (1 | store)", path)
    encoder = build_design("y ~ (1 | store)", path, {"text_columns": "store"}).encoder
    assert encoder.encode_table(write_file("store\nNA\n007\n", "new.csv")).groups[0].index.tolist() == [2, 0]


def test_column_that_is_not_used_may_be_unreadable(write_file, build_design):
    path = write_file("y,x,day,note\n1,2,01/02/2024,5\n2,3,03/04/2024,6\n3,5,05/06/2024,see below\n")
    assert read_table(path).day[0] == "01/02/2024"
    assert len(build_design("y ~ x", path)) == 3


def test_floats_round_trip_exactly(write_file):
    frame = pd.DataFrame(np.random.default_rng(1).normal(size=(500, 2)) * [1, 1e-30], columns=["x", "y"])
    pd.testing.assert_frame_equal(read_table(write_file(frame.to_csv(index=False))), frame, check_exact=True)


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("weight\n1\n2\n", {"weight": [1, 2]}),
        ("body weight\n1,5\n2,5\n", {"body weight": [1.5, 2.5]}),
        ("home town\nNew York\nSan Jose\n", {"home town": ["New York", "San Jose"]}),
        ("x   y\n1   2.5\n3   4.5\n", {"x": [1, 3], "y": [2.5, 4.5]}),
        ("g,h\na,b\nc,d\n", {"g": ["a", "c"], "h": ["b", "d"]}),
        ("name,2023,2024\na,1,2\nb,3,4\n", {"name": ["a", "b"], "2023": [1, 3], "2024": [2, 4]}),
        ("g,x\na,\nb,\nc,1\n", {"g": ["a", "b", "c"], "x": [0, 0, 1]}),
        ("weight, kg;x\n1,5;2\n2,5;3\n", {"weight, kg": [1.5, 2.5], "x": [2, 3]}),
        ('g,x\n"a\nb",1\n"c;d",2\n', {"g": ["a b", "c;d"], "x": [1, 2]}),
        ("a,b,c,d\n1,2,3,4\n", {"a": [1], "b": [2], "c": [3], "d": [4]}),
        ("x,y\n", {"x": [], "y": []}),
        ("Sales,Confidential\n\nx,y\n1,2\n3,4\n", {"x": [1, 3], "y": [2, 4]}),
        ("By,Jo\nAt,Leeds\nIn,2024\n,\nx,y\n" + "1,2\n" * 4, {"x": [1] * 4, "y": [2] * 4}),
        ("g,x\n\na,none\nb,1\na,2\n", {"g": ["a", "b", "a"], "x": [0, 1, 2]}),
        ("name,2020\nann,yes\nbob,no\n", {"name": ["ann", "bob"], "2020": ["yes", "no"]}),
        ('i,at,y\n1,"12, Elm\nBath, UK",2\n', {"i": [1], "at": ["12, Elm Bath, UK"], "y": [2]}),
    ],
)
def test_small_and_irregular_tables(text, columns, write_file):
    assert read_table(write_file(text)).fillna(0).to_dict("list") == columns


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("", "t.csv", "no header"),
        ("y,x\n1,2\n3,4,5\n6,7\n", "t.csv", "'3', '4', '5'.* more cells"),
        ("y,x\n" + "1,2\n" * 300 + "1,2,3,4,5\n", "t.csv", "line 302"),
        ('y,x\n1,"2\n3,4\n', "t.csv", "t.csv"),
        ("y,x\n1,2\n3,4\x005\n", "t.csv", "Line 3 has a NUL"),
        ("y,x,x\n1,2,3\n", "t.csv", "several columns"),
        ("y,x\n1,2\n", "t.parquet", "Cannot read"),
        ("y,x\n1,2\n", "t.xlsx", "not a readable workbook"),
        ("y,x\n1,2\n", "t.csv.gz", "Cannot read"),
    ],
    ids=lambda text: text[:12],
)
def test_malformed_file_is_rejected(text, name, message, write_file, build_design):
    with pytest.raises(InputError, match=message):
        build_design("y ~ x", write_file(text, name))


@pytest.mark.parametrize("name", ["absent.csv", "absent*.csv", "x" * 5000, "."], ids=len)
def test_path_with_no_table_is_rejected(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError):
        read_table(name)


@pytest.mark.parametrize(
    "rows",
    [
        "Total,10 a,1 b,2 c,3 d,4",
        "a,1 a,2 Subtotal,3 b,4 b,5 b,6 b,7",
        "a,1 a,2 a-Total,3 b,4 b,5 b-Total,9 c,6 c,7",
    ],
)
def test_totals_above_or_among_the_rows_are_rejected(rows, write_file):
    path = write_file("g,y\n" + rows.replace(" ", "\n"))
    with pytest.raises(InputError, match=r"sum of the rows next to it.*`skip_footer`"):
        read_table(path)
    assert (
        len(read_table(path, skip_footer=0)) == len(read_table(path, text_columns="g")) == len(rows.split())
    )


@pytest.mark.parametrize("block_cells", [None, 4, 28, 80, 160])
@pytest.mark.parametrize(
    ("rows", "is_rejected"),
    [
        ("Total,40,80 " + "a,1,2 " * 40, True),
        ("a,1,2 " * 20 + "Subtotal,20,40 " + "b,1,2 " * 20, True),
        ("a,1,2 " * 40 + ",40,80", True),
        ("a,1,2 " * 40 + "Total,40,80", True),
        ("a,1,2 Total,5,7 " * 20 + "Total,3,3", False),
        ("a,1,2 " * 40 + "b,7,14", False),
    ],
    ids=range(6),
)
def test_total_detection_is_independent_of_block_size(rows, is_rejected, block_cells, write_file):
    path = write_file("g,x,x\n" + rows.replace(" ", "\n"))
    with pytest.raises(InputError, match="`skip_footer`") if is_rejected else contextlib.nullcontext():
        blocks = list(read_blocks(path, ReadOptions(), ColumnSelection((), whole=True), block_cells))
        assert sum(map(len, blocks)) == len(rows.split())


def test_row_labelled_total_is_kept_if_it_is_not_a_sum(write_file):
    assert len(read_table(write_file("g,y\n" + "HDL,1\nLDL,2\nTotal,5\n" * 3))) == 9


def test_stacked_files_may_spell_a_name_differently(write_file):
    paths = [write_file("y,x\n1,2\n", "a.csv"), write_file("X;Y\n4;3\n", "b.csv")]
    assert read_table(paths).to_dict("list") == {"y": [1, 3], "x": [2, 4]}


def test_several_files_are_stacked(write_file, tmp_path):
    paths = [write_file(f"y,x\n{i},2\n", f"year=202{i}/part.csv") for i in (1, 2)]
    write_file("not a table", "_SUCCESS")
    assert read_table(tmp_path).to_dict("list") == {"y": [1, 2], "x": [2, 2], "year": [2021, 2022]}
    assert read_table(tmp_path / "*" / "*.csv").y.tolist() == [1, 2]
    assert read_table(paths[::-1]).y.tolist() == [2, 1]


@settings(max_examples=150)
@given(
    st.lists(
        st.sampled_from([*',;\t\n\n\r" .-', "y", "x", "1", "2.5", "NA", "1/2/24", "\0", "y,x\n", "1,2\n"]),
        max_size=14,
    )
)
def test_any_text_is_read_or_rejected(tmp_path_factory, build_design, tokens):
    path = tmp_path_factory.getbasetemp() / "fuzzed.csv"
    path.write_text("".join(tokens))
    with contextlib.suppress(BayesregError):
        assert np.isfinite(build_design("y ~ x", path, missing="drop").X).all()


@pytest.mark.parametrize(
    "options",
    [
        "tab",
        {"sep": ";"},
        {"separator": "ab"},
        {"encoding": "rot13"},
        {"decimal": ",", "thousands": ","},
        {"header_row": 0},
        {"date_origin": "01/02/2024"},
    ],
)
def test_options_are_checked(options):
    with pytest.raises(InputError):
        ReadOptions.from_value(options)


def test_heavy_libraries_are_imported_only_when_needed():
    script = """
import sys
from bayesreg.design.request import Request
from bayesreg.io.read_options import ReadOptions
assert "pandas" not in sys.modules
from bayesreg.design.learning import make_design
make_design(Request("y ~ log(x) * g"), {"y": [1, 2], "x": [1, 2], "g": ["a", "b"]})
assert not {"formulaic", "dask", "scipy.interpolate"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_stated_missing_values_apply_to_typed_columns_too(tmp_path, build_design):
    frame = pd.DataFrame({"y": [1, 2, 3, 4], "x": [-999, 1, 2, 3], "g": ["a", "unknown", "a", "b"]})
    frame.to_parquet(path := tmp_path / "t.parquet")
    options = {"missing_values": [-999, "unknown"]}
    assert read_table(path, **options).isna().sum().tolist() == [0, 1, 1]
    for data in frame, path:
        assert build_design("y ~ x + g", data, options, missing="drop").positions.tolist() == [2, 3]


def test_one_overlong_line_is_rejected_before_every_row_is_padded_to_it(write_file):
    with pytest.raises(InputError, match="5,002 cells, and most have 2"):
        read_table(write_file("x,y\n1,2" + "," * 5000 + "\n1,2" * 9))


@pytest.mark.skipif(sys.platform == "win32", reason="It has no named pipes.")
def test_pipe_is_rejected_before_reading(tmp_path):
    os.mkfifo(tmp_path / "pipe.csv")
    with pytest.raises(InputError, match="not a pipe"):
        read_table(tmp_path / "pipe.csv")


def test_long_ids_and_labels_that_start_like_a_currency_stay_text(write_file):
    ids = ["123456789012345678901", "123456789012345678902"]
    table = read_table(write_file(f"id,gene\n{ids[0]},CAD1\n{ids[1]},CAD2\n"))
    assert table.to_dict("list") == {"id": ids, "gene": ["CAD1", "CAD2"]}


@pytest.mark.parametrize(
    ("name", "days"),
    [("order_date", [0, 8]), *((name, [45296, 45304]) for name in ("sales_per_day", "sales_to_date"))],
)
def test_serials_are_dates_only_in_columns_named_as_dates(name, days, write_file, build_design):
    assert_array_equal(build_design(f"y ~ {name}", write_file(f"{name},y\n45296,1\n45304,2\n")).X[:, 1], days)


def test_row_of_missing_values_is_not_an_empty_row(write_file, build_design):
    assert build_design("y ~ x", write_file("x,y\n1,2\nNA,NA\n,\n3,4\n"), missing="drop").n_dropped == 1


@pytest.mark.parametrize(
    "text", ['y,x,note\n1,2,"\n2,3,a\n3,5,"\n4,4,b\n', 'note,y\n"big,1\n"small,2\nc,3\n']
)
def test_rows_between_two_stray_quotes_are_not_lost_in_one_cell(text, write_file):
    with pytest.raises(InputError, match=r"stray quotes.*`separator`"):
        read_table(write_file(text))
    assert len(read_table(write_file(text), separator=",")) == 2


def test_read_table_signature_matches_read_options(write_file):
    parameters = inspect.signature(read_table).parameters.values()
    defaults = {option.name: option.default for option in parameters if option.kind is option.KEYWORD_ONLY}
    assert defaults == dict(ReadOptions())
    with pytest.raises(InputError, match="Did you mean 'separator'"):
        read_table(write_file(CLEAN), sep=",")
