"""`RowBuffer` behaves as an immutable list of rows. Each part here is a list."""

from itertools import chain

from hypothesis import given
from hypothesis import strategies as st

from skshrink._base.buffer import EMPTY_BUFFER, RowBuffer
from skshrink._base.record import from_plain, to_plain

PARTS = st.lists(st.lists(st.integers(0, 3), max_size=4), max_size=6)


def concatenate_parts(parts):
    return list(chain.from_iterable(parts))


def assert_has_rows(buffer, expected):
    assert concatenate_parts(buffer.parts) == expected
    assert len(buffer) == len(expected)
    assert bool(buffer) == bool(expected)


@given(PARTS)
def test_from_parts_drops_empty_parts(parts):
    buffer = RowBuffer.from_parts(parts)
    assert list(buffer.parts) == [part for part in parts if part]
    assert_has_rows(buffer, concatenate_parts(parts))


@given(st.lists(st.integers(0, 5)))
def test_from_parts_counts_with_count_rows(row_counts):
    parts = [bytes(8 * count) for count in row_counts]
    buffer = RowBuffer.from_parts(iter(parts), lambda part: len(part) // 8)
    assert len(buffer) == sum(row_counts)


@given(PARTS)
def test_extend_appends_without_copying_or_mutating(parts):
    buffers = [EMPTY_BUFFER]
    for part in parts:
        buffers.append(buffers[-1].extend((part,), len(part)))
        assert buffers[-1].parts[-1] is part
    for n_parts, buffer in enumerate(buffers):
        assert_has_rows(buffer, concatenate_parts(parts[:n_parts]))


@given(PARTS, PARTS)
def test_addition_concatenates_in_order(first, second):
    buffer = RowBuffer.from_parts(first) + RowBuffer.from_parts(second)
    assert_has_rows(buffer, concatenate_parts(first + second))


@given(PARTS)
def test_compact_joins_the_rows_into_one_part(parts):
    buffer = RowBuffer.from_parts(parts)
    compacted = buffer.compact(concatenate_parts)
    assert_has_rows(compacted, concatenate_parts(parts))
    assert len(compacted.parts) == 1


@given(PARTS, PARTS)
def test_get_parts_after_returns_the_appended_parts_or_none(first, second):
    prefix, suffix = RowBuffer.from_parts(first), RowBuffer.from_parts(second)
    assert (prefix + suffix).get_parts_after(prefix) == suffix.parts
    diverged = prefix.extend(([-1],), 1)
    assert (prefix + suffix).get_parts_after(diverged) is None


@given(PARTS)
def test_the_saved_form_round_trips(parts):
    restored = from_plain(to_plain(RowBuffer.from_parts(parts)))
    assert_has_rows(restored, concatenate_parts(parts))
