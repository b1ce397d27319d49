import csv

import pytest

from neurosphere.io.tsv import read_records, write_tsv


@pytest.mark.parametrize(
    "text",
    [
        "subject\themi\n007\tlh\n",
        "\ufeffSubject;Hemi;\r\n007;lh;\r\n;;\r\n",
        'My study\n\n"hemi", "subject", note\n# pilot\n lh , 007\n',
        "subject   hemi\n007       lh",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "t.tsv").write_bytes(text.encode())
    ((_, cells),) = read_records(tmp_path / "t.tsv", ["subject", "hemi"])
    assert (cells["subject"], cells["hemi"]) == ("007", "lh")


@pytest.mark.parametrize(
    ("content", "cause"), [(b"a\tb\n", "no heading row"), ("subject".encode("utf-16"), "UTF-8")]
)
def test_an_unreadable_table_is_refused(tmp_path, content, cause):
    (tmp_path / "t.tsv").write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        read_records(tmp_path / "t.tsv", ["subject"])


def test_text_stays_text(tmp_path):
    write_tsv(tmp_path / "t.tsv", "abcd", [["=1+1", "two\twords", -0.5, None]])
    with (tmp_path / "t.tsv").open(newline="") as file:
        assert list(csv.reader(file, delimiter="\t"))[1] == ["'=1+1", "two\twords", "-0.5", "n/a"]


def test_a_spreadsheets_error_is_no_comment(tmp_path):
    (tmp_path / "a.tsv").write_text("a\tb\n# a note\n#N/A\t1\n#REF!\t2\n")
    assert [row["b"] for _, row in read_records(tmp_path / "a.tsv", ["a", "b"])] == ["1", "2"]
