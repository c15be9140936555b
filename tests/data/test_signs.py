import numpy as np

from blackbox_adapt.data.sources import list_task


def words(listing):
    return {item.name.partition("(")[2] for item in listing.items}


def test_the_signs_are_the_same_every_time_and_the_test_has_new_words():
    (train, test), (again, _) = (list_task("demo-signs", None) for _ in range(2))
    assert np.array_equal([item.source for item in train.items], [item.source for item in again.items])
    assert [item.label for item in train.items] == [item.label for item in test.items]
    assert len(words(train)) == len(words(test)) == 40
    assert not words(train) & words(test)
