import pytest
from hypothesis import given
from hypothesis import strategies as st

from geistmed.spool import Spool


@given(st.lists(st.tuples(st.text(), st.integers(-30, 30))))
def test_a_spool_is_a_list_though_reading_and_appending_alternate(steps):
    with Spool() as spool:
        items = []
        for item, index in steps:
            spool.append(item)
            items.append(item)
            if -len(items) <= index < len(items):
                assert spool[index] == items[index]
            else:
                with pytest.raises(IndexError):
                    spool[index]
        assert len(spool) == len(items)
        assert list(zip(spool, spool, strict=True)) == list(zip(items, items, strict=True))
