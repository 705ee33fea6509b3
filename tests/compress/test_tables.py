import csv

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pocketrank import PocketError
from pocketrank.data.options import ReadOptions
from pocketrank.data.text import read_texts

TEXTS, LABELS = ['so "good", really', "café; dull", "fine"], ["1", "0", "1"]


@pytest.fixture
def read(tmp_path):
    def read(name, content, labelled=False, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_texts(tmp_path / name, labelled, ReadOptions(**options))

    return read


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", 'so "good", really\t1\ncafé; dull\t0\nfine\t1'),
        ("a.tsv", 'Phrase\tStars\n"so ""good"", really"\t1\ncafé; dull\t0\nfine\t1'),
        ("a.txt", '1\tso "good", really\r\n0\tcafé; dull\r\n\r\n1\tfine\r\n'),
        ("a.csv", '\ufeffid,Label,Text\na,1,"so ""good"", really"\nb,0,café; dull\nc,1,fine\n,,\n'),
        ("a.csv", 'Reviews;\n;\ntext;label\n"so ""good"", really";1\n"café; dull";0\nfine;1\n'),
        ("a.csv", 'sep=|\nso "good", really|1\ncafé; dull|0\nfine|1\n'),
        ("a.csv", '0,1\n"so ""good"", really",1\ncafé; dull,0\nfine,1\n'),
        ("a.csv", 'text, label\n"so ""good"", really", 1\ncafé;\u00a0dull, 0\nfine, 1\nTotal, 2'),
    ],
)
def test_tables_as_people_save_them(read, name, content):
    table = read(name, content, labelled=True)
    assert (table.texts, table.labels) == (TEXTS, LABELS)


@given(
    st.lists(st.text('ab ,;"\n|', max_size=12).map("x{}x".format), min_size=1, max_size=12),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
)
@settings(max_examples=150)
def test_whatever_csv_writes_is_read_back(tmp_path, texts, delimiter, quoting):
    with (tmp_path / "a.csv").open("w", newline="") as stream:
        csv.writer(stream, delimiter=delimiter, quoting=quoting).writerows(
            [("text", "label"), *((t, 1) for t in texts)]
        )
    assert read_texts(tmp_path / "a.csv", labelled=True).texts == texts


@pytest.mark.parametrize("place", range(5))
@pytest.mark.parametrize("word", ["question", "Review", "target", "y"])
def test_a_sample_that_looks_like_a_header_is_read(read, word, place):
    texts = ["is it far", "it is near", "go there now", "who is that", "that is me"]
    labels = ["other"] * 5
    labels[place] = labels[place - 2] = word
    table = read("a.csv", "".join(map("{},{}\n".format, texts, labels)), labelled=True)
    assert (table.texts, table.labels) == (texts, labels)
    texts[place] = word
    assert read("a.txt", "\n".join(texts)).texts == texts
    assert read("a.tsv", "".join(f"{text}\t1\n" for text in texts)).texts == texts


@pytest.mark.parametrize(
    ("name", "line"),
    [("a.tsv", "{}\t1\n"), ("a.tsv", "0\t{}\n"), ("a.tsv", "{}\n"), ("a.csv", "{},1\n")],
)
def test_quotation_marks_in_an_unquoted_table_join_no_rows(read, name, line):
    texts = ["a start", '"so it began', "the middle", "and more", 'so it ended"']
    assert read(name, "".join(map(line.format, texts))).texts == texts


def test_a_text_file_is_one_sample_per_line(read):
    lines = ['"yes", he said', "no, never", "text,1", "a\ttab"]
    assert read("a.txt", "\n".join(lines)).texts == lines
    assert read("a.txt", "\n".join(lines), text_column="review", label_column=2).texts == lines


@pytest.mark.parametrize(
    ("content", "column", "texts", "pairs"),
    [
        ("url,title,label\nhttp://a.test/long,Hi there,1", "title", ["Hi there"], None),
        ("sentence1,sentence2,label\na b,c d,1", ["sentence1", "sentence2"], ["a b"], ["c d"]),
        ("question,sentence,label\na b,c d,1", ["Sentence", "1"], ["c d"], ["a b"]),
        ("text,reply,label\na b,this is more,1", "text", ["a b"], None),
        ("it rains,it is wet,1\nit snows,it is cold,0", 2, ["it is wet", "it is cold"], None),
        ("text\nyes, it is\nno", "text", ["yes, it is", "no"], None),
        ('yes, it is\nno\n"a, b"\nc, d, e', "1", ["yes, it is", "no", "a, b", "c, d, e"], None),
        ("Well, it is good\nWell, it is bad", 2, ["it is good", "it is bad"], None),
        (
            "phrase,mood\nso so,sad\noh no,sad\nno no,sad",
            "phrase",
            ["so so", "oh no", "no no"],
            None,
        ),
    ],
)
def test_an_ambiguous_table_needs_its_text_column(read, content, column, texts, pairs):
    with pytest.raises(PocketError, match="--text-column"):
        read("a.csv", content)
    table = read("a.csv", content, text_column=column)
    assert (table.texts, table.pairs) == (texts, pairs)


def test_several_columns_that_could_be_labels_need_a_choice(read):
    content = "text,stars,votes\nso good,4,0\n,1,1\n"
    with pytest.raises(PocketError, match="--label-column"):
        read("a.csv", content, labelled=True)
    with pytest.raises(PocketError, match=r"--label-column star names no .* 'stars'"):
        read("a.csv", content, labelled=True, label_column="star")
    table = read("a.csv", content, labelled=True, label_column="stars")
    assert table.labels == ["4"]
    assert "column 'text', labels in column 'stars', without 1 " in table.description


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("text,label\ngood,1".encode("utf-16"), "UTF-8"),
        ("text,label\ngood,1\nbad, really,0\nfine,1", "line 3"),
        ("text,label\ngood,\n", "line 2: the label"),
        ('text,label\n"good,1\n', "line 2.*quotes"),
        ("good\nbad\n", "column of labels"),
        ("id,label\n1,0\n2,1", "no text"),
        ("", "no text"),
    ],
)
def test_unusable_tables_are_refused(read, content, message):
    with pytest.raises(PocketError, match=message):
        read("a.csv", content, labelled=True)
