"""Work in a second thread keeps its order, gives its errors to the caller, and ends with the caller's."""

import itertools
import threading

import pytest

from tallyveil.runtime.workers import ahead, beside


def failing(after):
    yield from range(after)
    raise OSError("disk full")


def test_items_made_ahead_come_in_order_and_then_their_error():
    assert list(ahead(iter(range(50)))) == list(range(50))
    found = []
    with pytest.raises(OSError, match="disk full"):
        found.extend(ahead(failing(3)))
    assert found == [0, 1, 2]


def test_no_more_than_one_item_is_made_ahead():
    numbers = itertools.count()
    items = ahead(numbers)
    assert next(items) == 0
    items.close()
    assert next(numbers) == 2


def test_steps_beside_a_block_are_all_taken_and_their_error_is_raised():
    taken = []
    with beside(map(taken.append, range(1000))):
        pass
    assert len(taken) == 1000
    with pytest.raises(OSError, match="disk full"), beside(failing(3)):
        pass


def test_endless_steps_end_with_a_block_that_is_interrupted():
    before = threading.active_count()
    with pytest.raises(KeyboardInterrupt), beside(itertools.count()):
        raise KeyboardInterrupt
    assert threading.active_count() <= before
