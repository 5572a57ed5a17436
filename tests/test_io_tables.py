import gzip
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import tensorcore as tc
from tensorcore.io.delimited import split_rows, to_floats

VALUES = np.arange(24.0).reshape(2, 3, 4) / 4
VALUES[1, 2, 0] = np.nan
AXES = {"sample": ["NA", "007"], "em": [300.5, 310.0, 320.0], "ex": [5, 10, 15, 20]}
EXPECTED = xr.DataArray(VALUES, AXES, name="signal")
FRAME = EXPECTED.to_dataframe().dropna().reset_index()
CLEAN = FRAME.to_csv(index=False)


@pytest.fixture
def load(tmp_path):
    def load(text, *arguments, file="t.csv", **options):
        (tmp_path / file).write_bytes(text.encode() if isinstance(text, str) else text)
        return tc.load(tmp_path / file, *arguments, **options)

    return load


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Study 4, second run\n\n" + CLEAN.replace("\n", "\n,,,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", "   "),
        CLEAN + "007,320,5,n/a\n",
        CLEAN + "007,320.0,5\n",
        "sep=;\n" + FRAME.to_csv(index=False, sep=";", decimal=","),
        FRAME.to_csv(index=False, sep="\t", decimal=","),
        FRAME.to_csv(index=False, sep=" ", decimal=","),
        FRAME.to_csv(index=False, decimal=",", quoting=1),
        FRAME.to_csv(),
        FRAME.iloc[:, [3, 0, 1, 2]].to_csv(index=False),
        FRAME.sort_values(["ex", "em"], ascending=False, kind="stable").to_csv(index=False),
        FRAME.rename(columns={"signal": "Value"}).iloc[:, [3, 0, 1, 2]].to_csv(index=False),
    ],
    ids=range(16),
)
def test_tables_as_people_save_them_give_one_array(load, text):
    xr.testing.assert_equal(load(text), EXPECTED)


def test_compressed_tables_and_dates(load):
    data = load(gzip.compress(b"day,site,n\n2024-02-01,a,1\n2024-01-31,a,2\n"), file="t.csv.gz")
    assert_array_equal(data["day"], np.array(["2024-01-31", "2024-02-01"], "datetime64[D]"))
    assert_array_equal(data, [[2], [1]])


def test_further_columns_are_chosen_by_name(load):
    text = FRAME.assign(error=FRAME["signal"] + 100).to_csv(index=False)
    with pytest.raises(ValueError, match=r"signal \(2x3x4\), error \(2x3x4\)"):
        load(text)
    xr.testing.assert_equal(load(text, "SIGNAL"), EXPECTED)
    xr.testing.assert_equal(load(text, "error"), EXPECTED + 100)
    text = FRAME.assign(unit="RU").to_csv(index=False)
    xr.testing.assert_equal(load(text, modes=["ex", "em", "sample"]), EXPECTED.T)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "NA,310,5,9\n", "duplicate rows for sample=NA, em=310.0, ex=5"),
        (CLEAN + "b,310,5,<LOD\n", "'signal', '<LOD' is not a number"),
        (CLEAN + "b,n/a,5,9\n", "has no em"),
        (CLEAN + ",310,5,9\n", "has no sample"),
        (CLEAN + "b,310,5,9,5\n", "column 5 has no name"),
        (CLEAN + 'b,310,5,"9,5"\n', "use one decimal mark"),
        ('i,j,n\na,x,"1,234"\nb,x,12\n', "decimals or thousands"),
        (CLEAN.partition("\n")[2], "no row names its 4 columns"),
        ("i,i,n\na,b,1\n", "two columns are called 'i'"),
        ("id,a,b,c\n" + "".join(f"s{n},{n}.1,{n}.2,{n}.3\n" for n in range(9)), "wide table"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
    ids=range(11),
)
def test_doubtful_tables_are_refused_with_the_cause(load, text, message):
    with pytest.raises(ValueError, match=rf"t\.csv: .*{message}"):
        load(text)


def test_a_table_that_spans_too_much_is_refused(load):
    rows = "".join(f"{n},{n},{n},{n},{m},1\n" for n in range(3000) for m in (0, 1))
    with pytest.raises(ValueError, match="3000x3000x3000x3000x2 array, too large"):
        load("a,b,c,d,e,value\n" + rows)


def test_excel_sheets(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as writer:
        pd.DataFrame({"notes": ["none"]}).to_excel(writer, sheet_name="about", index=False)
        FRAME.to_excel(writer, sheet_name="first", index=False, startrow=2, startcol=1)
        writer.sheets["first"]["A1"] = "A title"
    xr.testing.assert_equal(tc.load(path), EXPECTED)
    book = openpyxl.load_workbook(path)
    book.copy_worksheet(book["first"]).title = "second"
    book.save(path)
    with pytest.raises(ValueError, match=r"first\.signal \(2x3x4\), second\.signal"):
        tc.load(path)
    for name in ("second", "second.signal"):
        xr.testing.assert_equal(tc.load(path, name), EXPECTED)


def test_merged_labels_hold_for_all_their_rows(tmp_path):
    EXPECTED.to_dataframe().to_excel(tmp_path / "t.xlsx", startrow=1, startcol=2)
    xr.testing.assert_equal(tc.load(tmp_path / "t.xlsx"), EXPECTED)


def test_a_stray_cell_far_away_is_refused(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(ValueError, match="1048576 rows and 16384 columns"):
        tc.load(tmp_path / "t.xlsx")


def test_cells_and_numbers():
    assert split_rows('a;"b;c"\n;\n1,5;2\n') == [["a", "b;c"], ["1,5", "2"]]
    assert split_rows("1,5 2,5 3\n4 5,5 6\n")[1] == ["4", "5,5", "6"]
    assert_array_equal(to_floats(["1,5", "", " NA", "−2"]), [1.5, np.nan, np.nan, -2])
    with pytest.raises(ValueError, match="'1_2' is not a number"):
        to_floats(["1_2"])


def test_an_opendocument_sheet(tmp_path):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    rows = ("".join(map(cell.format, line.split(","))) for line in CLEAN.splitlines())
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile(tmp_path / "t.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="a">{body}</table:table>')
    xr.testing.assert_equal(tc.load(tmp_path / "t.ods"), EXPECTED)


@pytest.mark.parametrize("row", ["Total,7140,290,64.5", "NA,#DIV/0!,5,1"])
def test_a_stray_row_does_not_become_a_slab(load, row):
    longer = pd.concat([FRAME, FRAME.assign(sample=FRAME["sample"] + "b")]).to_csv(index=False)
    with pytest.raises(ValueError, match="unlike the others"):
        load(f"{longer}{row}\n")


def test_a_constant_column_is_no_mode(load):
    xr.testing.assert_equal(load(FRAME.assign(unit="RU").to_csv(index=False), "signal"), EXPECTED)
