from hypothesis import given
from hypothesis import strategies as st

from geistmed.grouping import groups_of


@given(st.lists(st.integers(0, 9)), st.integers(1, 20))
def test_groups_keep_every_item_and_end_as_soon_as_they_are_full(sizes, full):
    groups = list(groups_of(iter(sizes), int, full))
    assert [size for group in groups for size in group] == sizes
    assert all(group and sum(group[:-1]) < full for group in groups)
    assert all(sum(group) >= full for group in groups[:-1])
