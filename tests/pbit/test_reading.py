"""`pbit.read`, against each format's own definition of its objective."""

import gzip
import itertools
import random
import tracemalloc

import numpy as np
import pytest
import scipy.io
import scipy.sparse

import tensorc as tc
from tensorc import pbit

BANNER = "%%MatrixMarket matrix coordinate real "
FILES = {
    "graph": "4 3\n1 2 1.5\n3 1 -2\n2 3 250\n",
    "q.sparse": "4 3\n1 1 1.5\n1 3 -2\n2 3 250\n",
    "q.qubo": "c first\np qubo 0 4 1 2\n0 0 1.5\nc between\n0 3 -2\n1 3 250\n",
    "graph.mtx": BANNER + "symmetric\n% note\n4 4 3\n2 1 1.5\n3 1 -2\n3 2 250\n",
}
X = np.array(list(itertools.product((0, 1), repeat=4))).T
CUTS = 1.5 * (X[0] != X[1]) - 2 * (X[0] != X[2]) + 250 * (X[1] != X[2])
OBJECTIVES = {
    "q.sparse": 1.5 * X[0] - 4 * X[0] * X[2] + 500 * X[1] * X[2],
    "q.qubo": 1.5 * X[0] - 2 * X[0] * X[3] + 250 * X[1] * X[3],
}
SPELLINGS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "tabs": lambda text: text.replace(" ", "\t").replace("\n", " \n  "),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n"),
    "comments": lambda text: "# caf\u00e9 1 2 3\n" + text.replace("\n", " # 4_5\n# 6\n"),
    "exponents": lambda text: text.replace("250", "+2.5E+02").replace("\n1 ", "\n1.0e0 "),
    "stray word": lambda text: text.replace("4 3\n", "4 3 graph\n").replace("4 1 2\n", "4 1 2 end\n"),
    "no last newline": str.rstrip,
    "repeats": lambda text: (
        text.replace("4 3\n", "4 4\n").replace("4 1 2\n", "4 1 3\n").replace(" 250", " 200")
        + "{1} {0} 50".format(*text.split()[-3:])
    ),
}


@pytest.fixture
def read(tmp_path):
    def read(text, name="graph", **options):
        (tmp_path / name).write_bytes(text.encode())
        return pbit.read(tmp_path / name, **options)

    with tc.options(device="reference"):
        yield read


def assert_means(name, model):
    measure = model.energy if name in OBJECTIVES else model.cut
    assert measure(2 * X.T - 1).tolist() == OBJECTIVES.get(name, CUTS).tolist()


@pytest.mark.parametrize("name", FILES)
def test_a_file_means_what_its_format_says_however_it_is_spelled(read, name):
    assert_means(name, read(FILES[name], name))
    for spelling in SPELLINGS.values():
        assert spelling(FILES[name]) != FILES[name]
        assert_means(name, read(spelling(FILES[name]), name))


def test_maximize_negates_a_qubo_and_leaves_a_graph(read):
    for name, objectives in OBJECTIVES.items():
        assert read(FILES[name], name, maximize=True).energy(2 * X.T - 1).tolist() == (-objectives).tolist()
    assert_means("graph", read(FILES["graph"], maximize=True))


def test_the_content_decides_and_then_the_name(read):
    assert_means("q.qubo", read(FILES["q.qubo"], "q.mtx"))
    assert_means("graph", read(FILES["graph.mtx"], "q.sparse"))
    assert_means("graph", read(FILES["graph"], "q.sparse", format="gset"))
    assert_means("q.sparse", read(FILES["q.sparse"], "q.txt", format="biqmac"))
    assert_means("graph", read(FILES["graph"].replace("4 3", "4 4\n2 2 9"), "loops.mc"))
    for text, name in [(FILES["q.sparse"], "q.txt"), (FILES["graph"], "q.qubo"), ("1 2 1\n2 3 1\n", "edges")]:
        with pytest.raises(ValueError, match=r"line \d.*format="):
            read(text, name)
    with pytest.raises(ValueError, match="'csv' is unknown; choose from gset"):
        read(FILES["graph"], format="csv")
    with pytest.raises(ValueError, match="line 1: this is a Matrix Market file"):
        read(FILES["graph.mtx"], format="gset")


def test_a_bq_file_is_a_qubo_even_without_a_diagonal(read):
    assert read("3 2\n1 2 -5\n2 3 4\n", "pair.bq").energy([[-1, -1, -1], [1, 1, -1]]).tolist() == [0, -10]


@pytest.mark.parametrize("name", FILES)
def test_a_gzip_file_reads_like_the_file_within(tmp_path, name):
    path, packed = tmp_path / f"{name}.GZ", gzip.compress(FILES[name].encode("utf-8-sig"))
    path.write_bytes(packed)
    with tc.options(device="reference"):
        assert_means(name, pbit.read(path))
    for damaged in (packed[:-9], packed[:10] + b"\xff" * 30, packed[:-8] + bytes(8), FILES[name].encode()):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="is damaged or no gzip file"):
            pbit.read(path)


def test_what_is_not_utf8_text_is_refused_in_those_words(tmp_path):
    text = FILES["graph"] + "# caf\u00e9\n"
    for content in (text.encode("utf-16"), text.encode("latin-1"), gzip.compress(text.encode())):
        (tmp_path / "graph").write_bytes(content)
        with pytest.raises(ValueError, match="graph': it is not UTF-8 text"):
            pbit.read(tmp_path / "graph")


@pytest.mark.parametrize("form", [np.array, scipy.sparse.coo_array])
def test_what_scipy_writes(tmp_path, form):
    upper = np.triu(np.random.default_rng(0).integers(-2, 3, (6, 6)), 1)
    whole = upper + upper.T + np.eye(6, dtype=int)
    for matrix, symmetry in [(whole, "symmetric"), (whole, "general"), (upper, "general"), (upper.T * 1.0, "general")]:
        scipy.io.mmwrite(tmp_path / "a.mtx", form(matrix), symmetry=symmetry)
        i, j, J = pbit.read(tmp_path / "a.mtx").edges()
        assert scipy.sparse.coo_array((-J, (i, j)), (6, 6)).toarray().tolist() == upper.tolist()


def test_a_pattern_has_weights_of_one_and_a_graph_may_have_no_edges(read):
    model = read("%%MatrixMarket matrix coordinate pattern symmetric\n3 3 2\n2 1\n3 2\n")
    assert [x.tolist() for x in model.edges()] == [[0, 1], [1, 2], [-1, -1]]
    assert read("2 0").cut([1, -1]).item() == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1: the file ends before its header"),
        ("c only\n", "line 1: the file ends before its header"),
        ("3 2\n1 2 1\n\n2 3 1,5\n", "line 4: '1,5' is not a number"),
        ("3 1\n1 2 1_0\n", "line 2: '1_0' is not a number"),
        ("3 1\n1 2 nan\n", "line 2: a weight must be finite"),
        ("3 1\n1 2 1e999\n", "line 2: a weight must be finite"),
        ("3 2\n1 2 1\n# note\n2 4 1\n", "line 4: an index .* 1 to 3, not 4"),
        ("3 1\n0 2 1\n", "line 2: an index .* 1 to 3, not 0"),
        ("3 1\n1.5 2 1\n", "line 2: an index must be a whole number"),
        ("3 2\n1 2\n2 3 1\n", "line 2: expected an entry 'i j weight', and found '1 2'"),
        ("3 1\n1 2 1 000\n", "line 2: expected an entry"),
        ("3 3\n1 2 1\n2 3 1\n", "line 3: the file ends after 2 entries, and the header on line 1 promises 3"),
        ("3 1\n1 2 1\n2 3 1\n", "line 3: the header on line 1 promises only 1"),
        ("0 0\n", "line 1: the number of nodes must be from 1"),
        ("3 1.5\n", "line 1: the number of entries must be a whole number"),
        ("p qubo 0 3 1 0\n3 3 1\n", "line 2: an index .* 0 to 2, not 3"),
        ("c note\np edge 3 1\ne 1 2\n", "line 2: expected the header 'p qubo"),
        (BANNER + "general\n2 3 0\n", "line 2: a graph's matrix is square"),
        (BANNER + "general\n2 2 2\n1 2 1\n2 1 5\n", r"line 3: .* symmetric, and \(1, 2\) is 1 but \(2, 1\) is 5"),
        (BANNER + "skew-symmetric\n2 2 0\n", "line 1: expected general or symmetric"),
        ("99999999999 1\n1 2 1\n", "line 1: the number of nodes must be from 1 to 16,777,216"),
        ("16000000 1000000000\n1 2 1\n", "line 2: the file ends after 1 entries"),
        ("p qubo 0 5 1 1e15\n", "line 1: the number of couplers must be from 0"),
        ("%%MatrixMarket matrix array real general\n1000000 1000000\n", "line 2: a file has at most"),
    ],
)
def test_a_fault_names_its_line_and_costs_no_memory(read, text, message):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"graph': {message}"):
            read(text)
        assert tracemalloc.get_traced_memory()[1] < 1e6
    finally:
        tracemalloc.stop()


def test_any_bytes_give_a_model_or_a_value_error(tmp_path):
    rng, models = random.Random(0), 0
    pieces = [b"", *(x.encode() for x in "\n \r#%cp-.e019\0\u0663"), b"\xff", b"nan", b"inf", b"1e30", b"9" * 30]
    others = [BANNER + "general\n2 2 2\n1 2 1\n2 1 1\n", "%%MatrixMarket matrix array real symmetric\n2 2\n0\n1\n0\n"]
    for _ in range(2000):
        content = bytearray(rng.choice([*FILES.values(), *others]).encode())
        for _ in range(rng.randint(1, 3)):
            start = rng.randrange(len(content) + 1)
            content[start : start + rng.choice([0, 1, 1, 5, 99])] = rng.choice([*pieces, rng.randbytes(8)])
        path = tmp_path / rng.choice(list(FILES))
        path.write_bytes(content)
        try:
            models += pbit.read(path, rng.choice([None, None, None, "gset", "biqmac", "qubo", "mtx"])).n > 0
        except ValueError as error:
            assert (": line " in str(error) or "not UTF-8 text" in str(error)) and "\n" not in str(error), content
        path.unlink()
    assert models > 50
