"""The notation of the training table applies to its sibling files and to new rows."""

import pandas as pd
import pytest

from bayesreg.design.encoder import Encoder
from bayesreg.design.request import Request
from bayesreg.design.streaming import blocks
from bayesreg.design.streaming.reduction import stream_design
from bayesreg.errors import InputError
from bayesreg.io.files.sources import read_table

SLASHED = "y,x\n1,01/01/2024\n2,25/01/2024\n"


@pytest.mark.parametrize(
    ("text", "read", "cell", "expected"),
    [
        ("y;x\n1;1.100\n2;3.400\n", {"decimal": ",", "thousands": "."}, "1.200", 1200),
        ("y;x\n1,5;1.100\n2;3.400\n", {}, "1.200", 1200),
        ("y;x\n1;1,5\n2;3\n", {}, "1,200", 1.2),
        ("y;x\n1;1,5\n2;3\n", {}, "1.25", 1.25),
        ("y,x\n1,1.5\n2,3\n", {}, "1,200", 1200),
        (SLASHED, {}, "01/02/2024", 31),
        (SLASHED, {}, "01/20/2024", 19),
        ("y,x\n1,01/01/2024\n2,01/25/2024\n", {}, "01/02/2024", 1),
        ("y,x\n1,01.01.2024\n2,01.05.2024\n", {"day_first": False}, "01.02.2024", 1),
        ("y,x\n1,24-01-01\n2,24-01-09\n", {"date_format": "%y-%m-%d"}, "24-01-05", 4),
        ("y,x\n1,202401\n2,202403\n", {"date_format": "%Y%m"}, "202402", 31),
    ],
)
def test_new_rows_use_the_training_notation(text, read, cell, expected, write_file, build_design):
    path = write_file(text)
    frame = pd.read_csv(path, sep=text[1], dtype=str)
    designs = [build_design("y ~ I(x)" if ";" in text else "y ~ x", data, read) for data in (path, frame)]
    designs += [build_design("y ~ x", read_table(path, **read)), stream_design(Request("y ~ x"), path, read)]
    for design in designs:
        encoder = Encoder.from_json(design.encoder.to_json())
        for new in (
            write_file(f"x\n{cell}\n", "one.csv"),
            write_file(f"x;id\n{cell};a\n", "two.csv"),
            {"x": [cell]},
        ):
            assert encoder.encode_table(new).X[0, 1] == expected


def test_stated_option_overrides_the_training_table(write_file, build_design):
    encoder = build_design("y ~ x", write_file(SLASHED)).encoder
    assert encoder.encode_table({"x": ["01/02/2024"]}, read={"day_first": False}).X[0, 1] == 1


def test_group_of_dates_matches_in_the_training_notation(write_file, build_design):
    encoder = build_design("y ~ (1 | x)", write_file(SLASHED)).encoder
    assert encoder.encode_table({"x": ["25/01/2024"]}).groups[0].index.tolist() == [1]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["01/01/2024", "25/01/2024", "01/02/2024", "02/02/2024"], [0, 24, 31, 32]),
        (["1,5", "2", "1.200", "3"], [1.5, 2, 1200, 3]),
    ],
)
def test_files_share_their_notation(cells, expected, order, write_file, build_design, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_CELLS", 6)
    cells, expected = cells[::order], expected[::order]
    write_file("y;x\n1;{}\n1;{}\n".format(*cells[:2]), "parts/1.csv")
    write_file("y;x\n1;{}\n1;{}\n".format(*cells[2:]), "parts/2.csv")
    whole = write_file("y;x\n" + "".join(f"1;{cell}\n" for cell in cells))
    for source in tmp_path / "parts", whole:
        for design in build_design("y ~ x", source), stream_design(Request("y ~ x"), source):
            assert design.X[:, 1].tolist() == expected


@pytest.mark.parametrize(
    ("cells", "option"),
    [(["25/01/2024", "01/25/2024", "01/02/2024"], "day_first"), (["1,5", "1.5", "1.200"], "decimal")],
)
def test_conflicting_notations_leave_cells_ambiguous(cells, option, write_file, build_design):
    paths = [write_file(f"y\tx\n1\t{cell}\n", f"{number}.tsv") for number, cell in enumerate(cells)]
    with pytest.raises(InputError, match=f"`{option}`"):
        build_design("y ~ x", paths)
