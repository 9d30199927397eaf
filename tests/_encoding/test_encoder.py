import io
import pickle
import sys
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from skshrink import OnlineDiscriminantAnalysis, make_stream_pipeline
from skshrink.preprocessing import TableEncoder

HEADER = "size,paid,town,rooms,day\n"
ROWS = """\
1.5,True,Oslo,1,2024-01-01
,False,Lima,2,2024-03-01 06:30:00
3,,,more,
4,True,Oslo,1,2024-12-31
"""
NAN = np.nan
EXPECTED = {
    "size": [1.5, NAN, 3, 4],
    "paid": [1, 0, NAN, 1],
    "town_Lima": [0, 1, 0, 0],
    "town_Oslo": [1, 0, 0, 1],
    "rooms_1": [1, 0, 0, 1],
    "rooms_2": [0, 1, 0, 0],
    "rooms_more": [0, 0, 1, 0],
    "day_days": [19723, 19783 + 6.5 / 24, NAN, 20088],
    "day_day_of_year": [1, 61, NAN, 366],
    "day_weekday": [0, 4, NAN, 1],
    "day_hour": [0, 6.5, NAN, 0],
}
READERS = {
    "pandas": pd.read_csv,
    "text": lambda file: pd.read_csv(file, dtype=str),
    "nullable": lambda file: pd.read_csv(file, dtype_backend="numpy_nullable"),
    "arrow_backed": lambda file: pd.read_csv(file, dtype_backend="pyarrow"),
    "parsed": lambda f: pd.read_csv(
        f, parse_dates=["day"], date_format="ISO8601", dtype={"town": "category"}
    ),
    "polars": pl.read_csv,
    "polars_parsed": lambda file: pl.read_csv(file, try_parse_dates=True),
    "pyarrow": pyarrow.csv.read_csv,
}


def read_table(text, reader="pandas"):
    return READERS[reader](io.BytesIO(text.encode()))


def make_column(values, **options):
    return pd.DataFrame({"c": values}, **options)


def count_distinct_rows(rows):
    return len(np.unique(np.nan_to_num(rows), axis=0))


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("repeat_count", [1, 40, 200])
def test_every_reader_gives_the_same_floats(reader, repeat_count):
    encoder = TableEncoder()
    rows = encoder.fit_transform(read_table(HEADER + repeat_count * ROWS, reader))
    actual = pd.DataFrame(rows, columns=encoder.get_feature_names_out())
    assert_allclose(actual[list(EXPECTED)][-4:], pd.DataFrame(EXPECTED))
    assert not actual.drop(columns=list(EXPECTED)).to_numpy().any()
    assert list(encoder.kinds_.values()) == 2 * ["number"] + 2 * ["category"] + ["date"]


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("repeat_count", [1, 200, 600])
def test_dtypes_may_differ_between_chunks(reader, repeat_count):
    encoder = TableEncoder()
    expected = encoder.fit_transform(read_table(HEADER + ROWS))
    for line, row in zip(ROWS.splitlines(keepends=True), expected):
        chunk = read_table(HEADER + repeat_count * line, reader)
        assert_array_equal(encoder.partial_fit_transform(chunk)[-1], row)


@pytest.mark.parametrize("reader", ["pandas", "polars", "pyarrow"])
def test_a_warm_up_joins_chunks_of_different_types(reader):
    header, lines = "rooms,size\n", ["1,1\n", "2,2.5\n", "more,3\n", ",4\n", "2,5\n"]
    model = make_stream_pipeline(
        TableEncoder(), OnlineDiscriminantAnalysis(), warm_up_rows=5
    )
    for label, line in enumerate(lines):
        model.partial_fit(read_table(header + line, reader), [label])
    assert model[0].categories_ == {"rooms": [1, 2, "more"]}
    assert model[0].kinds_["size"] == "number"


def test_other_value_types():
    table = pd.DataFrame(
        {
            "price": [Decimal("1.5"), None],
            "wait": [timedelta(minutes=2), None],
            "born": [date(1970, 1, 3), None],
            "sent": pd.to_datetime(["1970-01-01 03:00+02:00", None]),
            "noted": ["1970-01-01T03:00+02:00", "NA"],
            "opens": [time(9), time(10)],
            "band": pd.cut([1, 9], [0, 5, 10]),
            "code": [b"a", b"b"],
        }
    )
    for repeat_count in (1, 100, 300):
        encoder = TableEncoder().set_output(transform="pandas")
        actual = encoder.fit_transform(pd.concat([table] * repeat_count)).iloc[0]
        names = ["price", "wait", "born_days", "sent_hour", "noted_hour"]
        assert actual[names].tolist() == [1.5, 120, 2, 3, 3]
        assert list(encoder.categories_) == ["band", "code"]
        assert actual["opens"] == 9 * 3600


def test_padding_and_composed_accents_make_no_new_category():
    encoder = TableEncoder().fit(
        make_column(["Malmö", " Malmo\u0308\xa0", "\ufeffMalmö\0", "NA", " "])
    )
    assert encoder.categories_ == {"c": ["Malmö", "NA"]}


@pytest.mark.parametrize(
    "table",
    [
        make_column([10, 2, None, 10], dtype="category"),
        pl.DataFrame({"c": ["10", "2", None, "10"]}, {"c": pl.Categorical}),
        pa.table({"c": pa.array([10, 2, None, 10]).dictionary_encode()}),
    ],
)
def test_a_category_dtype_makes_numbers_categories(table):
    rows = TableEncoder().fit_transform(table)
    assert_array_equal(rows[:, :2], [[0, 1], [1, 0], [0, 0], [0, 1]])


UNPARSABLE = [
    "#DIV/0!",
    "#VALUE!",
    "1,5",
    "1,234.5",
    "1 234",
    "$5",
    "12%",
    "(3)",
    "?",
    "-",
]


@pytest.mark.parametrize(
    "unparsable", [*UNPARSABLE, "oops", "inf", np.inf, "1_000", date.min]
)
@pytest.mark.parametrize("numbers", [[1.5, 2.5], [0, 1] * 20, range(2000)])
@pytest.mark.parametrize("method", ["fit", "partial_fit", "transform"])
def test_unparsable_value_among_numbers_raises(unparsable, numbers, method):
    encoder = TableEncoder().fit(make_column(numbers))
    before = joblib.hash(encoder)
    with pytest.raises(ValueError, match="Column 'c' holds") as error:
        getattr(encoder, method)(make_column([*numbers, unparsable]))
    assert repr(unparsable) in str(error.value)
    assert joblib.hash(encoder) == before


@pytest.mark.parametrize(
    "values, message",
    [
        (["1,5", "2,25", "3"], "'1,5'.*decimal"),
        (["1,5", "2,25", "see note"], "'1,5'.*decimal"),
        (["1.234,50 €"], "1.234,50.*decimal"),
        (["#DIV/0!"] * 9 + ["1"], "#DIV/0!.*na_values"),
        (["01/02/2024", "02/02/2024"], "01/02/2024.*parse_dates"),
        (["5 Jan 24"], "5 Jan 24.*parse_dates"),
        (["25/Dec/2019:10:00:00"], "25/Dec.*parse_dates"),
        (["31.01.20"], "31.01.20.*parse_dates"),
        (["1:02:03", "59:30"], "59:30.*unambiguous"),
        (["2024/02/30"], "2024/02/30.*not a valid"),
        (["R$ 12.50"], r"R\$ 12.50.*converters"),
        ([f"{n} kg" for n in range(99)], "0 kg.*converters"),
        ([2**53, 2**53 + 1], "9007199254740993.*float64"),
        (["2024-01-02", "2024-02-30"], "2024-02-30.*not a valid"),
        (["2024-01-02", "2024-01-03", "soon"], "soon.*not a date"),
    ],
)
def test_misread_columns_never_become_categories(values, message):
    with pytest.raises(ValueError, match=f"Column 'c' holds.*{message}"):
        TableEncoder().fit(make_column(values))


@pytest.mark.parametrize(
    "values",
    [
        ["1", "2", "5+"],
        ["+", "-"],
        ["?", "-"],
        ["36 months", "60 months"],
        ["yes", "no", "?", "#REF!"],
        ["10-20", "20-30"],
        ["A7", "B2", "101", "102", "103"],
        ["10.0.0.1", "10.0.0.2"],
        ["true", "false", "maybe"],
    ],
)
def test_codes_that_resemble_numbers_are_categories(values):
    assert len(TableEncoder().fit(make_column(values)).categories_["c"]) == len(values)


@given(st.lists(st.lists(st.integers(0, 40), min_size=1, max_size=30), min_size=1))
def test_category_outputs_are_stable_and_distinct(batches):
    encoder, seen = TableEncoder(), {}
    for batch in batches:
        table = pd.DataFrame({name: [f"v{i}" for i in batch] for name in "abcdefghi"})
        for value, row in zip(batch, encoder.partial_fit(table).transform(table)):
            assert_array_equal(seen.setdefault(value, row), row)
    assert count_distinct_rows(list(seen.values())) == len(seen)


def test_a_new_category_has_the_same_output_before_and_after_it_is_learned():
    encoder, later = (
        TableEncoder().fit(make_column(["a", "b"])),
        make_column(["z", None]),
    )
    before = encoder.transform(later)
    assert before.any(axis=1).tolist() == [True, False]
    assert encoder.categories_ == {"c": ["a", "b"]}
    assert_array_equal(encoder.partial_fit_transform(later), before)
    assert encoder.categories_ == {"c": ["a", "b", "z"]}


@pytest.mark.parametrize(
    "values, first",
    [
        ([2.5, 4], [2.5, 4]),
        (["a", "b"], [NAN, NAN]),
        ([datetime(1970, 1, 2), datetime(1970, 1, 5)], [1, 4]),
    ],
)
def test_an_empty_column_takes_its_kind_from_its_first_values(values, first):
    empty = make_column([NAN, NAN])
    encoder = TableEncoder()
    before = encoder.fit_transform(empty)
    assert encoder.partial_fit(make_column(["NA"])).kinds_ == {"c": "empty"}
    rows = encoder.partial_fit_transform(make_column(values))
    assert_array_equal(rows[:, 0], first)
    assert count_distinct_rows(np.r_[rows, before]) == 3
    assert_array_equal(encoder.transform(empty), before)
    assert len(encoder.get_feature_names_out()) == rows.shape[1]


@pytest.mark.parametrize("marker", ["none", "NA", "unknown"])
def test_a_marker_in_an_empty_column_keeps_its_output(marker):
    encoder = TableEncoder()
    before = encoder.fit_transform(make_column([marker]))
    rows = encoder.partial_fit_transform(make_column([marker, "minor", "major"]))
    assert_array_equal(rows[:1], before)
    assert count_distinct_rows(rows) == 3


def test_an_identifier_warns_and_has_one_hashed_output():
    ids = [f"id{i}" for i in range(3000)]
    with pytest.warns(UserWarning, match="Column 'c'.*identifier.*'drop'"):
        encoder = TableEncoder().fit(make_column(ids[:1000] + ["guest"] * 100))
    rows = encoder.partial_fit_transform(make_column([*ids, "guest"]))
    assert encoder.categories_ == {"c": ["guest"]}
    assert_array_equal(rows[-1], [1, 0])
    assert count_distinct_rows(rows) == len(rows)


@pytest.mark.parametrize("max_categories", [1, 2, 20, 128])
def test_many_categories_stay_distinct_within_max_categories(max_categories):
    table = make_column([f"v{i}" for i in range(12_000)])
    encoder = TableEncoder(max_categories=max_categories)
    rows = encoder.fit(pd.concat([table[:200]] * 3)).partial_fit_transform(table)
    assert rows.shape[1] <= max_categories
    assert rows.any(axis=1).all()
    assert count_distinct_rows(rows) == len(table)
    assert len(encoder.categories_["c"]) <= 10_000 + max_categories
    for size in (1, 40):  # one for each code path
        assert_array_equal(encoder.transform(table[190:][:size]), rows[190:][:size])


def test_the_hash_is_the_same_in_every_release():
    encoder = TableEncoder(max_categories=2).fit(make_column(["a"]))
    assert_allclose(
        encoder.transform(make_column(["b"])), [[0.0, -1.204627, -0.732665]], atol=1e-6
    )


@pytest.mark.parametrize(
    "values, n_spare",
    [("abc" * 50, 8), ("a" * 150, 128), (sorted("abc" * 50), 128), ("ababcd", 128)],
)
def test_only_a_sorted_or_short_column_gets_many_spare_outputs(values, n_spare):
    rows = TableEncoder().fit_transform(make_column(list(values)))
    assert rows.shape[1] == len(set(values)) + n_spare


@pytest.mark.parametrize("n_others", [0, 7])
def test_a_linear_model_learns_100_categories_in_sorted_order(n_others):
    rng = np.random.default_rng(0)
    codes = np.sort(rng.integers(100, size=6000))
    others = {f"o{j}": rng.choice(list("abc"), len(codes)) for j in range(n_others)}
    X = pd.DataFrame({"store": [f"s{code}" for code in codes], **others})
    y = rng.integers(2, size=100)[codes]
    model = make_stream_pipeline(
        TableEncoder(), OnlineDiscriminantAnalysis(), warm_up_rows=500
    )
    for start in range(0, len(y), 500):
        model.partial_fit(X[start : start + 500], y[start : start + 500])
    assert model.score(X, y) >= 0.97


CODES = ["250.1", "250.10", "007", "7", "1E5", "10E4", " 7", str(2**53), str(2**53 + 1)]


@pytest.mark.parametrize("repeat_count", [1, 100])
@pytest.mark.parametrize(
    "make_table, column_kinds",
    [
        (lambda values: make_column(values, dtype="category"), None),
        (lambda values: pl.DataFrame({"c": values}, {"c": pl.Categorical}), None),
        (make_column, {"c": "category"}),
    ],
)
def test_declared_categories_are_exact(make_table, column_kinds, repeat_count):
    encoder = TableEncoder(column_kinds=column_kinds)
    rows = encoder.fit_transform(make_table(CODES * repeat_count))
    assert sorted(encoder.categories_["c"]) == sorted(CODES)
    assert count_distinct_rows(rows) == len(CODES)
    assert_array_equal(encoder.transform(make_column([7, None]))[0], rows[3])


@pytest.mark.parametrize("dtype", ["category", "interval"])
def test_a_missing_value_does_not_change_interval_categories(dtype):
    def bin_ages(ages):
        bins = pd.cut(ages, [0, 18, 65, 120])
        return make_column(bins if dtype == "category" else list(bins))

    encoder = TableEncoder().fit(bin_ages([5, 30, 70]))
    assert_array_equal(encoder.transform(bin_ages([5, 30, NAN]))[:, :2], np.eye(3, 2))


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("repeat_count", [1, 300])
def test_column_kinds_override_the_inferred_kinds(library, repeat_count):
    columns = {"tags": [[1], [2]], "zip": [150, 20], "late": [None, None]}
    table = library({name: v * repeat_count for name, v in columns.items()})
    kinds = {"tags": "drop", "zip": "category", "late": "number"}
    encoder = TableEncoder(column_kinds=kinds).fit(table)
    assert encoder.kinds_ == kinds
    assert list(encoder.get_feature_names_out()[:3]) == ["zip_20", "zip_150", "late"]
    assert_array_equal(encoder.transform(table)[:2, :3], [[0, 1, NAN], [1, 0, NAN]])


@pytest.mark.parametrize("key", [0, "x0"])
def test_column_kinds_of_an_array(key):
    rows = TableEncoder(column_kinds={key: "drop"}).fit_transform(np.eye(2))
    assert_array_equal(rows, [[0], [1]])


@pytest.mark.parametrize(
    "params, message",
    [
        ({"column_kinds": {"d": "drop"}}, "key 'd'.*not among"),
        ({"column_kinds": {"c": "text"}}, r"column_kinds\['c'\] must be one of"),
        ({"column_kinds": {"c": "drop"}}, "drops every column"),
        ({"column_kinds": {"c": "date"}}, "Column 'c' holds 1, which is not a date"),
        ({"column_kinds": ["c"]}, "must be a dict"),
        ({"max_categories": 0}, "max_categories"),
    ],
)
def test_invalid_parameters_raise(params, message):
    with pytest.raises((TypeError, ValueError), match=message):
        TableEncoder(**params).fit(make_column([1, 2]))


def test_changing_column_kinds_after_fit_raises():
    encoder = TableEncoder(column_kinds={}).fit(make_column([1, 2]))
    encoder.column_kinds["c"] = "category"
    with pytest.raises(ValueError, match="column_kinds was changed"):
        encoder.partial_fit(make_column([1, 2]))


def test_output_names_are_unique():
    table = pd.DataFrame({"p": ["q_r"], "p_q": ["r"], "p_q_r_2": [1], "spare0": [1]})
    names = TableEncoder(max_categories=1).fit(table).get_feature_names_out()
    assert list(names) == ["p_q_r", "p_q_r_3", "p_q_r_2", "spare0", "spare0_2"]


def test_text_that_needs_pandas_raises_without_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ValueError, match=r"Column 'c' holds '1999/12/30'.*pandas"):
        TableEncoder().fit(pl.DataFrame({"c": ["1999/12/30"]}))


def test_an_encoder_of_format_2_keeps_its_output():
    categories = {"values": ("a", "b", "c", "d"), "width": 3, "n_named": 1}
    columns = (
        {"__record__": "CategoryColumn", "is_id_like": False, **categories},
        {"__record__": "DateColumn"},
    )
    state = {"__record__": "TableEncoding", "names": ("x0", "x1"), "columns": columns}
    encoder = object.__new__(TableEncoder)
    encoder.__setstate__({"format_version": 2, "n_features_in_": 2, "_state": state})
    rows = [[value, "1970-01-02T08:00+02:00"] for value in "abcde"]
    expected = np.c_[[*np.eye(3), [0, 1, 1], [0, 0, 0]], [[1.25, 2, 4, 6]] * 5]
    assert_array_equal(encoder.transform(rows), expected)
    learned = encoder.partial_fit_transform(rows)
    assert_array_equal(learned[:4], expected[:4])
    assert learned[4, 1:3].any()


def make_towns(labels):
    noise = np.random.default_rng(0).normal(size=len(labels))
    return pd.DataFrame({"town": [f"t{label}" for label in labels], "noise": noise})


@pytest.mark.parametrize(
    "step",
    [
        TableEncoder(),
        make_pipeline(TableEncoder(), StandardScaler()),
        make_union(TableEncoder()),
        make_column_transformer((TableEncoder(), ["town"]), remainder="passthrough"),
    ],
    ids=["alone", "pipeline", "union", "columns"],
)
@pytest.mark.parametrize("start", ["partial_fit", "fit"])
def test_a_pipeline_learns_categories_after_its_warm_up(step, start):
    model = make_stream_pipeline(step, OnlineDiscriminantAnalysis(), warm_up_rows=40)
    y = np.repeat(np.arange(15), 20)
    model = getattr(pickle.loads(pickle.dumps(model)), start)(
        make_towns(y[:40]), y[:40]
    )
    before = joblib.hash(model)
    with pytest.raises(ValueError, match="inconsistent"):
        model.partial_fit(make_towns(y), y[1:])
    assert joblib.hash(model) == before
    for labels in np.split(y[40:], 13):
        model = pickle.loads(
            pickle.dumps(model.partial_fit(make_towns(labels), labels))
        )
    assert model.score(make_towns(y), y) == 1


def test_a_frozen_encoder_learns_nothing():
    encoder = TableEncoder().fit(make_towns([0, 1]))
    model = make_stream_pipeline(FrozenEstimator(encoder), OnlineDiscriminantAnalysis())
    model.partial_fit(make_towns([0, 2]), [0, 2])
    assert encoder.categories_ == {"town": ["t0", "t1"]}


@pytest.mark.filterwarnings("error")
def test_partial_fit_transform_follows_set_output():
    table = make_towns([0, 1, 2]).set_axis([7, 8, 9])
    encoder = TableEncoder().set_output(transform="pandas").fit(table[:2])
    actual = encoder.partial_fit_transform(table)
    assert actual["town_t1"].to_dict() == {7: 0, 8: 1, 9: 0}


def test_lists_keep_numbers_and_missing_values():
    encoder = TableEncoder()
    rows = encoder.fit_transform([[1.5, "a"], [2.5, NAN], [None, "b"]])
    assert_array_equal(rows[:, :3], [[1.5, 1, 0], [2.5, 0, 0], [NAN, 0, 1]])


@pytest.mark.parametrize(
    "table, message",
    [
        (pd.DataFrame(index=range(3)), "no columns"),
        (make_column([]), "0 samples"),
        (make_column([["a"], ["b"]] * 300), "Column 'c' .*dtype object.* holds .*list"),
        (read_table("size;town\n1,5;Oslo\n"), "sep=';'"),
        (read_table("size\ttown\n1.5\tOslo\n"), "wrong separator"),
        (read_table("size;weight\n1,5;2,5\n"), "wrong separator"),
        (read_table("size|town\n1.5|Oslo\n"), "wrong separator"),
        (sparse.eye_array(2), "dense"),
    ],
)
def test_errors_name_the_cause(table, message):
    with pytest.raises((TypeError, ValueError), match=message):
        TableEncoder().fit(table)


@pytest.mark.parametrize("names", [["a", "b"], [7, 9]])
def test_moved_columns_raise_and_an_empty_batch_is_accepted(names):
    table = pd.DataFrame([[1, "x"]], columns=names)
    encoder = TableEncoder().fit(table)
    with pytest.raises(ValueError, match="same order"):
        encoder.transform(table[names[::-1]])
    assert len(encoder.partial_fit_transform(table[:0])) == 0


@pytest.mark.filterwarnings("ignore")
def test_scikit_learn_checks():
    estimator_checks.check_estimator(TableEncoder())
    for check in (
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform_pandas,
    ):
        check("TableEncoder", TableEncoder())
