"""Reading points from files, as people and spreadsheets save them."""

import csv
import decimal
import gzip
import io
import os
import threading
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow
import pytest
from pyarrow import parquet

from cupymix._io import delimited
from cupymix._io.choice import Choice, Names, chosen_columns
from cupymix._io.columns import Options
from cupymix._io.features import Features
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
    "bars": lambda text: text.replace(",", "|"),
    "spaces": lambda text: text.replace(" ", "_").replace(",", " "),
    "padded with spaces": lambda text: " " + text.replace(" ", "_").replace(",", " \t  ").replace("\n", "  \n  "),
    "spaces and decimal commas": lambda text: european(text).replace(" ", "_").replace(";", " "),
    "comments": lambda text: "# made in 2024, by me\n# from, a, b, c\n" + text + "# the end\n",
    "cp1252": lambda text: ("Größe\n\n" + text).encode("cp1252"),
    "all at once": lambda text: ("Title\r\n\r\n" + european(text).replace(";", " ; ") + "\n\n").encode("utf-16"),
}


def points_of(path, **settings):
    options, choice = (
        kind(**{key: settings[key] for key in kind._fields if key in settings}) for kind in (Options, Choice)
    )
    table = read_table(path, options, [choice.target or ""])
    columns, left_out = chosen_columns(table, choice)
    features = Features.of(table, columns)
    return SimpleNamespace(
        points=features.unscaled(table, columns),
        names=features.names,
        notes=" ".join(table.notes) + left_out,
        target=Names(table).get(choice.target),
    )


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **settings):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return points_of(tmp_path / name, **settings)

    return read


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_files_table(form, read):
    table = read(FORMS[form](CLEAN))
    assert (table.points.tolist(), table.names) == (POINTS, ["size", "weight", "price"])
    assert "'kind'" in table.notes
    chosen = read(FORMS[form](CLEAN), columns=["price", "size"], target="kind")
    assert chosen.points.tolist() == [[300, 1.5], [4.5, 2.25], [6, 0.125]]
    assert chosen.target.text().to_pylist() == ["plain", "fine", "plain"]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["diamonds_200", "breast_cancer_200"])
def test_real_files_in_every_form(form, name, data_folder, read):
    text = (data_folder / f"{name}.csv").read_text()
    expected = pd.read_csv(io.StringIO(text), float_precision="round_trip").select_dtypes("number")
    table = read(FORMS[form](text))
    assert (table.names, table.points.tolist()) == (list(expected), expected.to_numpy().tolist())
    if form != "index":
        assert read(FORMS[form](text.partition("\n")[2])).points.tolist() == table.points.tolist()


@pytest.mark.parametrize(
    ("content", "names", "points"),
    [
        (",a/0,0.10/1,0.50/0,0.51", ["a"], [[0.1], [0.5], [0.51]]),
        (",,a/0.5,x,1/0.5,y,3", ["a"], [[1], [3]]),
        ("Unnamed: 0,a/7,1/7,3", ["a"], [[1], [3]]),
        ("customer_id,a/101,0.1/102,0.9", ["a"], [[0.1], [0.9]]),
        ("a,OrderID,id/1,9007199254740993,4.0/3,9007199254740992,2.0", ["a"], [[1], [3]]),
        ("humid,price_index,index/4,7,0.5/5,8,1.5", ["humid", "price_index", "index"], [[4, 7, 0.5], [5, 8, 1.5]]),
        ("a,on/2,True/3,FALSE", ["a", "on"], [[2, 1], [3, 0]]),
        ("country,2019,2020/A,1.5,2.5/B,1.6,2.4", ["2019", "2020"], [[1.5, 2.5], [1.6, 2.4]]),
        ("2019,2020/15,25/16,24", ["2019", "2020"], [[15, 25], [16, 24]]),
        ("2019,2020/2001,2007/1999,2003", None, [[2019, 2020], [2001, 2007], [1999, 2003]]),
        (",0,1/0,5,6/1,7,8", ["0", "1"], [[5, 6], [7, 8]]),
        ("Na,K/1,2", ["Na", "K"], [[1, 2]]),
        ("1,2/3,4", None, [[1, 2], [3, 4]]),
        ("1/2/3/4/5", None, [[1], [2], [3], [4], [5]]),
        ("x/+1/ 5e0", ["x"], [[1], [5]]),
        ("# x y/1.0e+00 2.0e+00", ["x", "y"], [[1, 2]]),
        ("n,room/5,Room 101/6,Room 102", ["n"], [[5], [6]]),
        ("n\troom/5\tRoom 101/6\tRoom 102", ["n"], [[5], [6]]),
        ("a,tags/1.5,x|y;z/2.5,u|v;w", ["a"], [[1.5], [2.5]]),
        ("Sizes,,Prices,/a,b,c,d/1,2,3,4", ["a", "b", "c", "d"], [[1, 2, 3, 4]]),
        ("Sales, by region//a,b/1,2", ["a", "b"], [[1, 2]]),
        ('x,note/1.5,"two/lines, ""quoted"""/2.5,one', ["x"], [[1.5], [2.5]]),
        ("t/1700000000000000000/1e23", ["t"], [[1.7e18], [1e23]]),
        ("a,b/1," + "x" * 3_000_000 + "/2,y", ["a"], [[1], [2]]),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_small_tables_are_read_as_they_were_meant(content, names, points, read):
    table = read(content.replace("/", "\n") + "\n")
    assert (table.names, table.points.tolist()) == (names, points)


def test_without_a_header_columns_are_numbered(read):
    table = read(CLEAN.partition("\n")[2], columns=["1", "3"], target="4")
    assert (table.points.tolist(), table.target.numbers().tolist()) == ([row[:2] for row in POINTS], [300, 4.5, 6])
    assert "line 1 as data" in table.notes


def test_a_line_skipped_among_the_rows_gets_a_note(read):
    table = read('\na,b,c\n1,2,"x\ny"\n,,\n5,5,z\n  \n# gone\n\n7,7,z\n\n\n')
    assert (len(table.points), "hold no data: 5, 7, 8, 9;" in table.notes) == (3, True)
    assert "skipped" not in read("\n\na\n\n1\n2\n\n").notes


LONG = "x,note,y\n" + "1.5,a,2.5\n" * 200_000
MONTHS = "month,x\n" + "".join(f"{month},0.5\n" for month in range(1, 13))
INCHES = 'x\tsize\n1\t"Big\n2\tplain\n3\t12"\n'


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("30", ""), r"line 3, column 'weight': the value is missing"),
        (CLEAN.replace("30", "NaN"), r"line 3, column 'weight': the value is missing.*NaN"),
        (CLEAN.replace("30", "inf"), r"line 3, column 'weight': 'inf' is not a finite number"),
        ("Title\n\n" + CLEAN.replace("\n", "\n\n").replace("30", "3O"), r"line 7, column 'weight': '3O' is not"),
        (CLEAN + ",fine,,\n", "line 5, column 'size': the value is missing"),
        (CLEAN + "1,fine,2\n", "line 5: the row has 3 cells, and the others have 4"),
        (european(CLEAN).replace("30", "1.234,5"), r"line 3, column 'weight': '1.234,5' .*thousands take none"),
        (european(CLEAN).replace("30", "1.234"), r"line 3, column 'weight': '1.234' .*decimal mark is ','"),
        ("a;b\n1 234;5\n2 900;6\n", "line 2, column 'a': '1 234' is not a finite number"),
        ("a,b\n1,4 kg\n2,5 kg\n", "column 'b' has numbers with a unit or sign, such as '4 kg'"),
        ("a,b\n1,$4.50\n2,$5\n", "column 'b' has numbers with a unit or sign"),
        ("a,b\n(m),(kg)\n1,2\n3,4\n", "line 2: it holds no numbers; if it gives units"),
        ("age,rooms\n31,2\n45,\n52,7\n", "line 3, column 'rooms': the value is missing"),
        ("nan,nan\n1,2\n3,4\n", "line 1, column '1': .*not finite"),
        ("1.5,,\n1,2,3\n4,5,6\n", "line 1, column '2': the value is missing"),
        ("a,on\n1,true\n2,\n3,false\n", "line 3, column 'on': the value is missing"),
        ("1.5,2\n1,2,3\n4,5,6\n", "line 1"),
        (
            "t\n1700000000000000001\n1700000000000000101\n",
            "line 2, column 't': float64 cannot hold 1700000000000000001",
        ),
        ('x,note\n1.5,a\n2.5,"open\n3.5,b\n4.5,c\n', "line 3: a quotation mark"),
        ("", "no rows"),
        (",,\n,,\n", "no rows"),
        ("x,y\n", "no rows"),
        ("a,b\nx,y\n", "no column of numbers"),
        (LONG + "1.5,a,two\n", "line 200002, column 'y': 'two'"),
        (LONG + '1.5,"a,2\n' + "1.5,a,2.5\n", "line 200002"),
    ],
    ids=range(25),
)
def test_a_fault_is_named_with_its_line_and_column(content, message, read):
    with pytest.raises(ValueError, match=f"table.csv.*{message}"):
        read(content)


@pytest.mark.parametrize(
    ("content", "option", "settings", "shape"),
    [
        ("a;b\n1,234;5\n2,500;6\n", "--decimal", {"decimal": ","}, (2, 2)),
        ("a;b\n1.234;5\n900;6\n", "--decimal", {"decimal": "."}, (2, 2)),
        ("x\n1,5\n2,5\n3,5\n", "--delimiter ';'", {"delimiter": ";"}, (3, 1)),
        ("x\n1,5\n2,5\n3,5\n", "--no-header", {"header": False}, (3, 2)),
        ("a b\nx 1.5 2\ny 2.5 3\n", "--no-header", {"header": False}, (2, 2)),
        ("a,b,1\n1,2,3\n4,5,6\n", "--header", {"header": True}, (2, 3)),
        ("0,1\n0.5,0.25\n0.5,0.75\n", "--header", {"header": True}, (2, 2)),
        ("0,1,2\n5,3,7\n", "--no-header", {"header": False}, (2, 3)),
        ("400,410,450\n" + "0.5,0.25,0.5\n" * 5, "--header", {"header": True}, (5, 3)),
        (INCHES, "--no-quotes", {"quotes": False}, (3, 1)),
        (INCHES, "--quotes", {"quotes": True}, (1, 1)),
        ('size\tx\n"Big\t1\nplain\t2\n12"\t3\n', "--no-quotes", {"quotes": False}, (3, 1)),
        (CLEAN.encode("utf-16-le"), "--encoding", {"encoding": "utf-16-le"}, (3, 3)),
        (MONTHS, "--include 'month'", {"include": ["month"]}, (12, 2)),
        (MONTHS, "--exclude 'month'", {"exclude": ["month"]}, (12, 1)),
        ("3,0.5\n0,0.5\n4,0.5\n1,0.5\n2,0.5\n", "--exclude '1'", {"exclude": ["1"]}, (5, 1)),
        ("shop_id,x\n7,0.5\n7,1.5\n", "--exclude 'shop_id'", {"exclude": ["shop_id"]}, (2, 1)),
    ],
    ids=range(17),
)
def test_what_is_in_doubt_names_an_option_that_settles_it(content, option, settings, shape, read):
    with pytest.raises(ValueError, match=f"table.csv.*{option}"):
        read(content)
    assert read(content, **settings).points.shape == shape


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"columns": ["wieght"]}, "did you mean 'weight'"),
        ({"exclude": ["z"]}, "it has 'size', 'kind'"),
        ({"columns": ["kind"]}, "line 2, column 'kind': 'plain' is not a finite number"),
        ({"columns": ["price"], "target": "price"}, "is the target"),
        ({"encoding": "klingon"}, "is not text in klingon"),
    ],
)
def test_a_bad_choice_is_named(settings, message, read):
    with pytest.raises(ValueError, match=message):
        read(CLEAN, **settings)


@pytest.mark.parametrize("name", ["größe", "año", "é", "prix €", "µm²"])
def test_names_are_the_same_in_every_encoding_that_is_found(name, read):
    for encoding in "utf-8", "utf-8-sig", "utf-16", "cp1252":
        table = read(f"{name},y\n1,2\n".encode(encoding), columns=[name.upper()])
        assert (table.names, "read as cp1252" in table.notes) == ([name], encoding == "cp1252")
    for text in "цена", "価格", "℃ ㎡ № ✅" * 9, "¡¿§¶±÷" * 9:
        assert read(f"{text},y\n1,2\n").names == [text, "y"]
    assert read("цена,y\n1,2\n".encode("cp1251"), encoding="cp1251").names == ["цена", "y"]


def csv_module(path, frame, **dialect):
    with path.open("w", newline="") as file:
        csv.writer(file, **dialect).writerows([list(frame), *frame.astype(object).to_numpy().tolist()])


def savetxt(path, frame, named=False, **options):
    numbers = frame.select_dtypes(["number", "bool"])
    np.savetxt(path, numbers.to_numpy(float), header=options.get("delimiter", " ").join(numbers) * named, **options)


WRITERS = [
    ("csv", lambda path, frame: frame.to_csv(path)),
    ("csv", lambda path, frame: frame.to_csv(path, index=False, header=False)),
    ("csv", lambda path, frame: frame.to_csv(path, index=False, sep=";", decimal=",", encoding="cp1252")),
    ("csv", lambda path, frame: frame.to_csv(path, decimal=",", lineterminator="\r\n", encoding="utf-8-sig")),
    ("csv.gz", lambda path, frame: frame.to_csv(path, index=False)),
    ("tsv", lambda path, frame: frame.to_csv(path, sep="\t", encoding="utf-16")),
    ("txt", lambda path, frame: frame.to_csv(path, sep=" ")),
    ("csv", lambda path, frame: frame.select_dtypes(["number", "bool"]).T.reset_index(drop=True).T.to_csv(path)),
    ("xlsx", lambda path, frame: frame.to_excel(path)),
    ("xlsx", lambda path, frame: frame.to_excel(path, index=False, startrow=2, startcol=1)),
    ("parquet", lambda path, frame: frame.to_parquet(path)),
    ("parquet", lambda path, frame: frame.rename_axis("named").to_parquet(path)),
    ("csv", csv_module),
    ("csv", lambda path, frame: csv_module(path, frame, quoting=csv.QUOTE_ALL, delimiter="|")),
    ("tsv", lambda path, frame: csv_module(path, frame, dialect="excel-tab")),
    ("txt", savetxt),
    ("xyz", lambda path, frame: savetxt(path, frame, named=True, fmt="%25.17g")),
    ("csv", lambda path, frame: savetxt(path, frame, named=True, delimiter=",")),
    ("txt.gz", lambda path, frame: savetxt(path, frame, fmt="%.17g", delimiter="\t")),
    ("npy", lambda path, frame: np.save(path, frame.select_dtypes(["number", "bool"]).to_numpy(float))),
]


def random_frame(rng):
    rows, texts = rng.integers(2, 40), ["plain", "two words", "a, b", 'say "x"', "é; ü", "two\nlines", "Room 101"]
    kinds = [
        lambda: (rng.standard_normal(rows) * 10.0 ** rng.integers(-3, 6)).round(rng.integers(1, 7)),
        lambda: rng.integers(-5, 10 ** rng.integers(1, 6), rows),
        lambda: rng.random(rows) < 0.5,
        lambda: rng.choice(texts, rows),
    ]
    columns = [kinds[kind]() for kind in rng.permutation([rng.integers(2), *rng.integers(4, size=rng.integers(5))])]
    return pd.DataFrame(dict(zip("abcde", columns, strict=False)), rng.integers(30, size=rows))


@pytest.mark.parametrize("writer", range(len(WRITERS)))
def test_any_table_in_any_style_comes_back_or_names_the_option_that_settles_it(writer, tmp_path):
    (ending, write), rng, doubts = WRITERS[writer], np.random.default_rng(writer), []
    for _ in range(40):
        write(path := tmp_path / f"table.{ending}", frame := random_frame(rng))
        try:
            found = points_of(path).points
        except ValueError as error:
            doubts.append(str(error))
        else:
            assert found.tolist() == frame.select_dtypes(["number", "bool"]).to_numpy(float).tolist(), frame
    assert all(any(option in doubt for option in ("--decimal", "--no-header", "--no-quotes")) for doubt in doubts), (
        doubts
    )
    assert len(doubts) <= 4, doubts


def test_parquet_keeps_float32_and_spreads_lists(tmp_path):
    path = tmp_path / "table.parquet"
    frame = pd.DataFrame({"x": np.float32([1, 2]), "on": [True, False], "kind": ["a", "b"]}, [7, 7])
    frame.assign(vector=list(np.float32([[3, 4], [5, 6]])), day=pd.Timestamp(0), words=[["a"], []]).to_parquet(path)
    table = points_of(path)
    assert (table.points.tolist(), table.points.dtype) == ([[1, 1, 3, 4], [2, 0, 5, 6]], "f4")
    for column, message in (
        ([1.0, None], "row 1, column 'x': the value is missing"),
        ([[1], [2, 3]], "row 0, column 'x': .*missing"),
        ([1, 2**60 + 1], "row 1, column 'x': float64 cannot hold"),
        ([[1], [2**60 + 1]], "cannot hold"),
        ([decimal.Decimal(1), decimal.Decimal(2**60 + 1)], "row 1, column 'x': float64 cannot hold"),
    ):
        frame.assign(x=column).to_parquet(path)
        with pytest.raises(ValueError, match=message):
            points_of(path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match="cannot read"):
        points_of(path)


def test_parquets_decimals_are_rounded_as_their_digits_would_be(tmp_path):
    digits = [f"{value:.7f}" for value in np.random.default_rng(0).uniform(0, 1e4, 500)]
    parquet.write_table(pyarrow.table({"x": list(map(decimal.Decimal, digits))}), tmp_path / "a.parquet")
    assert points_of(tmp_path / "a.parquet").points[:, 0].tolist() == list(map(float, digits))


def test_a_spreadsheet_has_sheets_and_its_faults_have_their_lines(tmp_path, read):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        pd.DataFrame({"a": [1.5, 2]}).to_excel(book, sheet_name="one", index=False)
        pd.DataFrame({"a": [1, None, 3], "b": 4}).to_excel(book, sheet_name="two", startrow=3)
    assert "the sheet 'one'; --sheet" in points_of(path, sheet="one").notes
    for sheet, message in (None, "line 6, column 'a': the value is missing"), ("three", "it has 'one', 'two'"):
        with pytest.raises(ValueError, match=message):
            points_of(path, sheet=sheet)
    for name, content in ("cut.xlsx", path.read_bytes()[:-99]), ("cut.csv.gz", gzip.compress(b"1\n" * 99)[:-9]):
        with pytest.raises(ValueError, match=f"cannot read .*{name}"):
            read(content, name)


def test_a_named_pipe_is_read(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    threading.Thread(target=path.write_text, args=[CLEAN], daemon=True).start()
    assert points_of(path).points.tolist() == POINTS


@pytest.mark.parametrize(("name", "dtype"), [("a.fvecs", "<f4"), ("a.BVECS", "u1")])
def test_vector_files(name, dtype, read):
    points = np.arange(12, dtype=dtype).reshape(4, 3)
    content = b"".join(np.int32(3).tobytes() + row.tobytes() for row in points)
    np.testing.assert_array_equal(read(content, name).points, points, strict=True)
    record = len(content) // 4
    for damaged, message in (
        (content[:-1], "cut short"),
        (b"", "cut short"),
        (content[:record] + b"\4" + content[record + 1 :], "row 1"),
    ):
        with pytest.raises(ValueError, match=message):
            read(damaged, f"damaged-{name}")


def test_numpy_files_have_numbered_columns_and_named_targets(tmp_path):
    np.save(tmp_path / "a.npy", POINTS)
    np.savez(tmp_path / "a.npz", X=POINTS, y=[7, 8, 9])
    assert isinstance(points_of(tmp_path / "a.npy").points, np.memmap)
    table = points_of(tmp_path / "a.npy", target="3")
    assert (table.points.tolist(), table.target.numbers().tolist()) == ([row[:2] for row in POINTS], [300, 4.5, 6])
    assert points_of(tmp_path / "a.npz", columns=["2"], target="y").target.numbers().tolist() == [7, 8, 9]
    with pytest.raises(ValueError, match="no column 'z'"):
        points_of(tmp_path / "a.npz", target="z")


def test_files_that_hold_no_points_or_two_columns_of_a_name_are_refused(tmp_path, read):
    np.savez(tmp_path / "one.npz", any_name=POINTS)
    assert points_of(tmp_path / "one.npz").points.tolist() == POINTS
    with pytest.raises(ValueError, match=r"write one with numpy\.save"):
        read(CLEAN, "text.npy")
    with pytest.raises(ValueError, match="2 columns called 'a'"):
        read("a,a\n1.5,2\n", columns=["a"])
    for columns, message in ([pyarrow.array([], "float32")], "has no rows"), ([["12"]], "does not hold numbers"):
        parquet.write_table(pyarrow.table(columns, ["a"]), tmp_path / "a.parquet")
        with pytest.raises(ValueError, match=message):
            points_of(tmp_path / "a.parquet", columns=["a"])


def test_quotes_that_run_on_under_another_delimiter_do_not_spoil_the_file(read):
    table = read('a,b,note\n1.5,2,x;"y\n' + f"3.5,1,{'z' * 5000}\n" * 50)
    assert table.points.tolist() == [[1.5, 2]] + [[3.5, 1]] * 50


def test_rows_keep_their_lines_across_blocks_and_one_too_long_is_refused(read, monkeypatch):
    monkeypatch.setattr(delimited, "_ROW_BYTES", 1000)
    rows = "Title\nx,note\n" + '1.5,"a\r\nb"\n' * 2000
    with pytest.raises(ValueError, match="line 4003, column 'x': 'z'"):
        read(rows + "z,c\n")
    with pytest.raises(ValueError, match="has a row of over"):
        read(rows + f"2.5,{'t' * 5000}\n3.5,t\n")
