"""Reading points from files, as people and spreadsheets save them."""

import io
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow
import pytest
from pyarrow import parquet

from cupymix._io import delimited, pieces
from cupymix._io.cells import read_by_cells
from cupymix._io.choice import Choice
from cupymix._io.tables import read_table

CLEAN = "size,kind,weight,price\n1.5,plain,-20,3e2\n2.25,fine,30,4.5\n0.125,plain,7,6\n"
POINTS = [[1.5, -20, 300], [2.25, 30, 4.5], [0.125, 7, 6]]


def european(text):
    return text.replace(",", ";").replace(".", ",")


def quoted(text, delimiter=","):
    return "".join(",".join(f'"{cell}"' for cell in line.split(delimiter)) + "\n" for line in text.splitlines())


FORMS = {
    "clean": lambda text: text,
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "decimal commas": european,
    "quoted decimal commas": lambda text: quoted(european(text), ";"),
    "quoted": quoted,
    "sep line": lambda text: "sep=;\n" + european(text),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "old line ends": lambda text: text.replace("\n", "\r"),
    "no last line end": str.rstrip,
    "title": lambda text: "Sales, by region\n\nExported 2024-01-01\n" + text,
    "padded title": lambda text: "Sales" + "," * text.partition("\n")[0].count(",") + "\n" + text,
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n", 2) + "  \n,,\n",
    "rows of delimiters": lambda text: text.replace("\n", "\n" + "," * text.partition("\n")[0].count(",") + "\n", 2),
    "stray spaces": lambda text: text.replace(",", " ,\xa0").replace("\n", " \n"),
    "last delimiter": lambda text: text.replace("\n", ",\n"),
    "index": lambda text: pd.read_csv(io.StringIO(text), dtype=str)[::-1].reset_index(drop=True)[::-1].to_csv(),
    "all at once": lambda text: ("Title\r\n\r\n" + european(text).replace(";", " ; ") + "\n\n").encode("utf-16"),
}


def read(tmp_path, content, name="table.csv", **choice):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(tmp_path / name, Choice(**choice))


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_files_table(form, tmp_path):
    table = read(tmp_path, FORMS[form](CLEAN))
    assert (table.points.tolist(), table.names) == (POINTS, ["size", "weight", "price"])
    assert any("do not hold numbers: 'kind'" in note for note in table.notes)
    chosen = read(tmp_path, FORMS[form](CLEAN), columns=["price", "size"], target="kind")
    assert (chosen.points.tolist(), chosen.target.tolist()) == (
        [[300, 1.5], [4.5, 2.25], [6, 0.125]],
        ["plain", "fine", "plain"],
    )


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["diamonds_200", "breast_cancer_200"])
def test_real_files_in_every_form(form, name, data_folder, tmp_path):
    text = (data_folder / f"{name}.csv").read_text()
    expected = pd.read_csv(io.StringIO(text)).select_dtypes("number")
    table = read(tmp_path, FORMS[form](text))
    assert table.names == list(expected)
    np.testing.assert_allclose(table.points, expected, rtol=1e-15)
    if form != "index":
        assert read(tmp_path, FORMS[form](text.partition("\n")[2])).points.tolist() == table.points.tolist()


def test_without_a_header_columns_are_numbered(tmp_path):
    table = read(tmp_path, CLEAN.partition("\n")[2], columns=["1", "3"], target="4")
    assert (table.points.tolist(), table.target.tolist(), table.names) == (
        [row[:2] for row in POINTS],
        [300, 4.5, 6],
        None,
    )
    assert read(tmp_path, "1\n5\n").points.tolist() == read(tmp_path, "x\n1\n5\n").points.tolist() == [[1], [5]]


def test_row_numbers_are_left_out_with_a_note_unless_they_are_named_or_alone(tmp_path):
    text = "n,x,ID\n" + "".join(f"{row},{row * row},{90 - row}\n" for row in range(1, 9))
    table = read(tmp_path, text)
    assert table.names == ["x"]
    assert "number the rows: 'n', 'ID'" in table.notes[0]
    assert read(tmp_path, text, columns=["n", "x"]).names == ["n", "x"]
    assert read(tmp_path, text + "3,1,87\n").names == ["n", "x", "ID"]
    assert len(read(tmp_path, "1\n2\n3\n4\n5\n").points) == 5


def test_text_may_span_lines(tmp_path):
    assert read(tmp_path, 'x,note\n1.5,"two\nlines, ""quoted"""\n2.5,one\n').points.tolist() == [[1.5], [2.5]]


LONG = "x,note,y\n" + "1.5,a,2.5\n" * 200_000


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("30", ""), r"line 3, column 'weight': the value is missing"),
        (CLEAN.replace("30", "NaN"), r"line 3, column 'weight': the value is missing \(NaN\)"),
        (CLEAN.replace("30", "inf"), r"line 3, column 'weight': 'inf' is not a finite number"),
        ("Title\n\n" + CLEAN.replace("\n", "\n\n").replace("30", "3O"), r"line 7, column 'weight': '3O' is not"),
        (CLEAN + ",fine,,\n", "line 5, column 'size': the value is missing"),
        (CLEAN + "1,fine,2\n", "line 5: the row has 3 cells, and the others have 4"),
        (european(CLEAN).replace("30", "1.234,5"), r"line 3, column 'weight': '1.234,5' .*thousands take none"),
        (european(CLEAN).replace("30", "1.234"), r"line 3, column 'weight': '1.234' .*decimal mark is ','"),
        ("a;b\n1,234;5\n2,500;6\n", "line 2, column 'a': 1,234 may have decimals or thousands"),
        ("a;b\n1.234;5\n900;6\n", "line 2, column 'a': 1.234 may have decimals or thousands"),
        ("a;b\n1 234;5\n2 900;6\n", "line 2, column 'a': '1 234' is not a finite number"),
        ("x\n1,5\n2,5\n3,5\n", "two columns, or one with decimal commas"),
        ("1.5,oops,3\n1,2,3\n4,5,6\n", "line 1, column 2: 'oops' leaves it in doubt"),
        ("0,1\n0.5,0.25\n0.5,0.75\n", "line 1, .*header"),
        ("1.5,2\n1,2,3\n4,5,6\n", "line 1: the row has 2 cells"),
        ('x,note\n1.5,a\n2.5,"open\n3.5,b\n4.5,c\n', "line 3: .*stray quotation mark"),
        ("größe,y\n1,2\n".encode("cp1252"), "line 1: it is not utf-8 text; set --encoding"),
        (CLEAN.encode("utf-16-le"), "set --encoding"),
        ("", "no rows"),
        ("x,y\n", "no rows"),
        ("a,b\nx,y\n", "no column of numbers"),
        (LONG + "1.5,a,two\n", "line 200002, column 'y': 'two'"),
        (LONG + '1.5,"a,2\n' + "1.5,a,2.5\n", "line 200002"),
    ],
    ids=range(23),
)
def test_a_fault_is_named_with_its_line_and_column(content, message, tmp_path):
    with pytest.raises(ValueError, match=f"table.csv.*{message}"):
        read(tmp_path, content)


def test_options_settle_what_is_in_doubt(tmp_path):
    assert read(tmp_path, "a;b\n1,234;5\n", decimal=",").points.tolist() == [[1.234, 5]]
    assert read(tmp_path, "x\n1,5\n2,5\n", delimiter=";").points.tolist() == [[1.5], [2.5]]
    assert [len(read(tmp_path, "0,1\n0.5,0.25\n", header=header).points) for header in (True, False)] == [1, 2]
    assert read(tmp_path, "größe,y\n1,2\n".encode("cp1252"), encoding="cp1252").names == ["größe", "y"]
    with pytest.raises(ValueError, match="line 1: the header has 2 cells, and most rows have 3"):
        read(tmp_path, "2001,2002\n1,2,3\n4,5,6\n", header=True)


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"columns": ["wieght"]}, "did you mean 'weight'"),
        ({"target": "z"}, "it has 'size', 'kind'"),
        ({"columns": ["kind"]}, "line 2, column 'kind': 'plain' is not a finite number"),
        ({"columns": ["price"], "target": "price"}, "is the target"),
        ({"encoding": "klingon"}, "not an encoding"),
    ],
)
def test_a_bad_choice_is_named(choice, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, CLEAN, **choice)


def test_parquet_keeps_float32_and_spreads_lists(tmp_path):
    path, frame = (
        tmp_path / "table.parquet",
        pd.DataFrame({"x": np.float32([1, 2]), "on": [True, False], "kind": ["a", "b"]}, [7, 3]),
    )
    frame.to_parquet(path)
    table = read_table(path)
    assert (table.points.tolist(), table.points.dtype, table.names, len(table.notes)) == (
        [[1, 1], [2, 0]],
        "f4",
        ["x", "on"],
        2,
    )
    frame.assign(vector=list(np.float32([[3, 4], [5, 6]]))).to_parquet(path)
    table = read_table(path, Choice(["vector", "x"], "kind"))
    assert (table.points.tolist(), table.points.dtype, table.target.tolist()) == (
        [[3, 4, 1], [5, 6, 2]],
        "f4",
        ["a", "b"],
    )
    for column, message in (
        ([1.0, None], "row 1: the value is missing"),
        ([[1], [2, 3]], "row 1: the list has 2"),
        ([1, 2**60 + 1], "cannot hold"),
    ):
        frame.assign(x=column).to_parquet(path)
        with pytest.raises(ValueError, match=f"column 'x'.*{message}"):
            read_table(path)
    with pytest.raises(ValueError, match="cannot read"):
        read(tmp_path, path.read_bytes()[:-9], "cut.parquet")


@pytest.mark.parametrize(("name", "dtype"), [("a.fvecs", "<f4"), ("a.BVECS", "u1")])
def test_vector_files(name, dtype, tmp_path):
    points = np.arange(12, dtype=dtype).reshape(4, 3)
    content = b"".join(np.int32(3).tobytes() + row.tobytes() for row in points)
    np.testing.assert_array_equal(read(tmp_path, content, name).points, points, strict=True)
    record = len(content) // 4
    for damaged, message in (
        (content[:-1], "cut short"),
        (b"", "cut short"),
        (content[:record] + b"\4" + content[record + 1 :], "row 1"),
    ):
        with pytest.raises(ValueError, match=message):
            read(tmp_path, damaged, f"damaged-{name}")


def test_numpy_files_have_numbered_columns_and_named_targets(tmp_path):
    np.save(tmp_path / "a.npy", POINTS)
    np.savez(tmp_path / "a.npz", X=POINTS, y=[7, 8, 9])
    assert isinstance(read_table(tmp_path / "a.npy").points, np.memmap)
    table = read_table(tmp_path / "a.npy", Choice(target="3"))
    assert (table.points.tolist(), table.target.tolist()) == ([row[:2] for row in POINTS], [300, 4.5, 6])
    assert read_table(tmp_path / "a.npz", Choice(["2"], "y")).target.tolist() == [7, 8, 9]
    with pytest.raises(ValueError, match="no array 'z'"):
        read_table(tmp_path / "a.npz", Choice(target="z"))
    with pytest.raises(ValueError, match=r"ends in none of \.csv"):
        read(tmp_path, b"PK\3\4", "a.xlsx")


def test_files_that_hold_no_points_or_two_columns_of_a_name_are_refused(tmp_path):
    np.savez(tmp_path / "one.npz", any_name=POINTS)
    assert read_table(tmp_path / "one.npz").points.tolist() == POINTS
    with pytest.raises(ValueError, match=r"write one with numpy\.save"):
        read(tmp_path, CLEAN, "text.npy")
    with pytest.raises(ValueError, match="2 columns called 'a'"):
        read(tmp_path, "a,a\n1.5,2\n", columns=["a"])
    for columns, names, choices, message in [
        ([[1.5], [2.5]], ["a", "a"], [["a"], None], "rename them"),
        ([pyarrow.array([], "float32")], ["a"], [["a"], None], "has no rows"),
        ([["text"]], ["a"], [["a"]], "holds string, not numbers"),
    ]:
        parquet.write_table(pyarrow.table(columns, names), tmp_path / "a.parquet")
        for chosen in choices:
            with pytest.raises(ValueError, match=message):
                read_table(tmp_path / "a.parquet", Choice(chosen))


def test_an_index_column_of_fractions_is_data(tmp_path):
    assert read(tmp_path, "index,x\n0.5,1\n1.5,7\n2.5,3\n").names == ["index", "x"]


def outcome(tmp_path, content, **choice):
    try:
        table = read(tmp_path, content, **choice)
    except ValueError as error:
        return str(error)
    return table.points.tolist(), table.names, None if table.target is None else table.target.tolist()


def test_pieces_of_any_size_give_what_reading_by_cells_does(tmp_path, monkeypatch):
    rng, in_pieces = np.random.default_rng(0), 0
    monkeypatch.setattr(pieces, "_LEAST_ROWS", 0)
    # The odd ones look like whole rows once a cut has gone through them.
    usual, odd = ["a", '"b, c"', " d "], ['"e\n7,8,f"', '"g\n\n"', '"open', '5" nail', "", "h\r9,9,i"]
    for _ in range(400):
        notes = rng.choice(usual * 12 + odd, 8)
        lines = ["x,y,note"] + [f"{rng.normal():.3e},{rng.integers(9, 99)},{note}" for note in notes]
        content = "".join(line + rng.choice(["\n", "\n", "\r\n", "\n\n"]) for line in lines)[: rng.choice([-1, 999])]
        choice = {"target": [None, "y", "note"][rng.integers(3)]}
        with monkeypatch.context() as patch:
            patch.setattr(delimited, "read_in_pieces", lambda *_: None)
            expected = outcome(tmp_path, content, **choice)
        with monkeypatch.context() as patch, mock.patch.object(delimited, "read_by_cells", wraps=read_by_cells) as slow:
            patch.setattr(pieces, "_PIECE_BYTES", int(rng.integers(1, 80)))
            assert outcome(tmp_path, content, **choice) == expected, content
            in_pieces += not slow.called
    assert 100 < in_pieces < 350


def test_quotes_that_run_on_under_another_delimiter_do_not_spoil_the_file(tmp_path):
    table = read(tmp_path, 'a,b,note\n1.5,2,x;"y\n' + f"3.5,1,{'z' * 5000}\n" * 50)
    assert table.points.tolist() == [[1.5, 2]] + [[3.5, 1]] * 50


def test_a_row_that_the_parser_cannot_hold_is_refused_and_not_dropped(tmp_path):
    header, cell = ",".join(["x", *"abcdefghijklmnopqrstuvwxyz"]), "t" * 100_000
    content = header + "\n" + f"1.5{',t' * 26}\n" * 2000 + f"2.5{f',{cell}' * 26}\n"
    with pytest.raises(ValueError, match=r"after row \d+: "):
        read(tmp_path, content.encode("utf-16"))
