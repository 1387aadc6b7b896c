"""A PLACE covers what it names, and what a report prints can be pasted."""

import random

import pytest

from erasure.model.errors import UsageError
from erasure.model.patterns import parse_place, pasteable_place


@pytest.mark.parametrize(
    ("place", "names", "covered"),
    [
        ("logs/*", ["logs/a/b.log"], True),
        ("./logs/", ["logs/b.log", "", "3"], True),
        ("logs", ["logs2/b.log"], False),
        (".", ["app.db", "notes"], True),
        ("old.tar", ["old.tar!app.db", "notes"], True),
        ("app.db:notes", ["app.db-wal", "notes"], True),
        ("app.db:notes", ["app.db", "notes2"], False),
        ("app.db:*", ["app.db"], False),
        ("app.db:notes:3", ["app.db", "notes"], False),
        ("app.db:notes:3", ["app.db", "notes", "31"], False),
        ("cache.json::a:b", ["cache.json", "", "a:b"], True),
        ("a[1].log", ["a[1].log"], True),
    ],
)
def test_covers(place, names, covered):
    assert parse_place(place, "--remove").covers(*names) is covered


@pytest.mark.parametrize("place", ["", " ", ":notes", "app.db:", "app.db:notes:", "/var/log", "a/../../b", 3])
def test_wrong_use(place):
    with pytest.raises(UsageError, match="--remove takes"):
        parse_place(place, "--remove")


def test_a_printed_place_covers_its_own_names_and_no_others():
    rng = random.Random(1)
    for _ in range(3000):
        names, others = (["a" + "".join(rng.choices("a*?[]:=", k=2)) for _ in range(3)] for _ in range(2))
        place = parse_place(pasteable_place(*names), "--remove")
        assert place.covers(*names)
        for n in range(3):
            assert place.covers(*names[:n], others[n], *names[n + 1 :]) == (others[n] == names[n])


def test_what_was_masked_becomes_a_star():
    assert pasteable_place("uploads/Claim [value].pdf") == "uploads/Claim *.pdf"
