"""Header detection: names stay aligned with cells, and rows of labels are not fitted."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from bayesreg.design.request import Request
from bayesreg.design.streaming.reduction import stream_design
from bayesreg.errors import InputError
from bayesreg.io.files.sources import read_table

MATRIX = np.random.default_rng(0).normal(size=(30, 2)) @ [[1, 2, 0], [0, 0, 1]]  # y = 2 x


@pytest.mark.parametrize(
    "options",
    [
        {"header": "x y z"},
        {"header": "My first run\nx y z"},
        {"header": "x y z", "comments": "% "},
        {"header": "x y z", "comments": "#"},
        {"header": "x,y,z", "delimiter": ","},
        {"header": "Run 7\nx\ty\tz", "delimiter": "\t"},
    ],
    ids=str,
)
def test_comment_marker_is_not_a_column(options, tmp_path, build_design, solve_least_squares):
    np.savetxt(path := tmp_path / "matrix.txt", MATRIX, **options)
    assert solve_least_squares(build_design("y ~ x", path))[1] == pytest.approx(2)
    assert_array_equal(read_table(path), MATRIX)


@pytest.mark.parametrize("separator", " ,")
def test_hash_is_a_name_if_it_has_cells(separator, write_file):
    table = read_table(write_file("# x y\n1 2.5 3\n2 4.5 6\n".replace(" ", separator)))
    assert table.to_dict("list") == {"#": [1, 2], "x": [2.5, 4.5], "y": [3, 6]}


@pytest.mark.parametrize(
    "text",
    [
        "month,x,y\n" + "1,Jan,0.5,1.5\n2,Feb,0.7,2.5\n3,Mar,0.1,3.5\n" * 2,
        "month,x,y\n" + "a,Jan,p,u\nb,Feb,q,v\nc,Jan,p,v\n" * 2,
        "month\tx\ty\n" + "r1\t1\t0.5\t1.5\nr2\t2\t0.7\t2.5\n" * 3,
        "month,x,y\n\nJan,1,2,3\nFeb,2,4,5\nMar,3,6,1\n",
        "net, month,x,y\n1,0.5,1.5\n2,0.7,2.5\n",
        "net month x y\n1 0.5 1.5\n2 0.7 2.5\n",
        "x y z\n" + "1 2 3\n" * 300 + "4 5\n",
        "a,0.5,1.5\nb,0.7,2.5\nc,0.1,3.5\n",
        "g,x,y\na,1,2\ng,x,y\nb,3,4\n",
    ],
    ids=[
        "short",
        "short over text",
        "row names",
        "short, apart",
        "long",
        "long spaced",
        "short row",
        "absent",
        "repeated",
    ],
)
def test_header_and_rows_of_different_widths_are_rejected(text, write_file, build_design):
    with pytest.raises(InputError, match="header"):
        read_table(write_file(text))
    with pytest.raises(InputError):
        build_design("y ~ x", write_file(text), missing="drop")


def test_numeric_names_are_accepted_when_regular_or_stated(write_file):
    assert list(read_table(write_file("0,1,2\n5,3,8\n"))) == ["0", "1", "2"]
    assert list(read_table(write_file("Sales, net\nname,2023,2024\na,1,2\nb,3,4\n"))) == [
        "name",
        "2023",
        "2024",
    ]
    assert list(read_table(write_file("7,0.5\n5,3\n"), header_row=1)) == ["7", "0.5"]


ANSWERS = "Yes,A\nNo,A\nNo,B\nYes,B\nYes,B\n" * 40


@pytest.mark.parametrize(
    "labels",
    ["Would you buy it?,Arm\n", "Would you buy it?,Study arm\n", "Buy?,Arm\nQID1,QID2\n", "Response,\n"],
)
def test_label_row_is_rejected_until_skipped(labels, write_file, build_design, tmp_path):
    formula, path, count = (
        "I(Q1 == 'Yes') ~ Arm",
        write_file(f"Q1,Arm\n{labels}{ANSWERS}"),
        labels.count("\n"),
    )
    pd.read_csv(path).to_excel(workbook := tmp_path / "survey.xlsx", index=False)
    expected = build_design(formula, pd.read_csv(io.StringIO(f"Q1,Arm\n{ANSWERS}")))
    for data in path, workbook, pd.read_csv(path):
        with pytest.raises(InputError, match="`skip_rows` to 1"):
            build_design(formula, data, missing="drop")
    for data in path, workbook:
        design = build_design(formula, data, {"skip_rows": count})
        assert_array_equal(np.c_[design.X, design.y], np.c_[expected.X, expected.y])
    assert stream_design(Request(formula), path, {"skip_rows": count}).streamed.n_rows == 200
    assert len(read_table(path, skip_rows=0)) == 200 + count


def test_units_row_is_rejected_until_skipped(write_file):
    path = write_file("id,mass,height\n-,kg,cm\n" + "".join(f"{i},{60 + i},{160 + i}\n" for i in range(9)))
    with pytest.raises(InputError, match=r"'kg', 'cm'.*`skip_rows`"):
        read_table(path)
    assert read_table(path, skip_rows=1).mass.tolist() == list(range(60, 69))


def test_rare_label_beside_a_number_is_data(write_file):
    assert len(read_table(write_file("g,y\ng,1\n" + "a,2\nb,3\n" * 50))) == 101


def test_skip_rows_meant_for_a_title_loses_no_data(write_file):
    with pytest.raises(InputError, match="under the header"):
        read_table(write_file("Sales\nx,y\n1,2\n3,4\n"), skip_rows=1)
