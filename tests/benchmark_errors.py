"""Print the table of wrong verdicts in docs/scanning.md.

    python tests/benchmark_errors.py [SEED] [--show]      --show lists each value that was judged wrongly

It needs Faker and pytest. Faker draws from short lists of real names and streets, so its people resemble
each other more than those of a real store do.
"""

import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from containers import CONTAINERS, as_lines
from faker import Faker
from support import database

import erasure_selfcheck as es

LOCALES = ("en_GB", "en_US", "de_DE", "fr_FR", "es_MX", "pl_PL", "tr_TR", "uk_UA", "ja_JP", "zh_CN")
STORED, STRANGERS, SOUGHT_OF_STORED = 2000, 1000, 100
ASKED = ("name", "email", "phone", "address", "user id")
MESSAGE = "Hello, this is {name}. Please send it to {address}, or call {phone}. My address is {email}."


def person(fake, number):
    first, last = fake.first_name(), fake.last_name()
    street, postcode, town = fake.street_address().replace("\n", ", "), fake.postcode(), fake.city()
    name = last + first if es.is_unspaced(last) else f"{first} {last}"
    return {
        **{"first_name": first, "email": fake.email(), "last_name": last, "phone": fake.phone_number()},
        **{"user id": f"user_{number}", "street": street, "postcode": postcode, "town": town},
        **{"name": name, "address": f"{street}, {postcode} {town}"},
    }


def everybody(seed):
    """Nobody has a value that another has: no search could tell such namesakes apart."""
    Faker.seed(seed)
    fakes, people, taken = [Faker(locale) for locale in LOCALES], [], set()
    numbers = random.Random(seed).sample(range(100, 20_000), STORED + STRANGERS)
    while len(people) < len(numbers):
        one = person(fakes[len(people) % len(fakes)], numbers[len(people)])
        values = {es.letters_in(one[column]) for column in ASKED}
        if taken.isdisjoint(values):
            people.append(one)
            taken |= values
    return people[:STORED], people[STORED:]


def as_record(one):
    """The name and the address are in several fields."""
    return {key.replace(" ", "_"): value for key, value in one.items() if key not in ("name", "address")}


def chat_log(folder, people):
    messages = ({"user": one["user id"], "content": MESSAGE.format_map(one)} for one in people)
    (folder / "chat.jsonl").write_text(as_lines(messages))


def deleted_rows(folder, people):
    with database(folder / "app.db") as db:
        db.execute("CREATE TABLE messages(user, content)")
        rows = [(one["user id"], MESSAGE.format_map(one)) for one in people]
        db.executemany("INSERT INTO messages VALUES (?, ?)", rows)
        db.execute("DELETE FROM messages WHERE rowid % 2")


def in_fields(name):
    return lambda folder, people: CONTAINERS[name](folder, list(map(as_record, people)))


STORES = {
    "a table in SQLite": in_fields("rows"),
    "the same with a word index": in_fields("word index"),
    "CSV": in_fields("CSV"),
    "JSON Lines": in_fields("JSON Lines"),
    "pickled rows": in_fields("pickled rows"),
    "a chat log": chat_log,
    "messages, half of them deleted": deleted_rows,
}


def verdicts(folder, requests):
    return [result.verdict for result in es.scan(folder, requests=requests).results]


def show(requests, got, right):
    for request, verdict in zip(requests, got):
        if "--show" in sys.argv and verdict not in right:
            print("   ", verdict, request)


def main(seed):
    stored, strangers = everybody(seed)
    whole = [{column: one[column] for column in ASKED} for one in strangers]
    single = [{column: one[column]} for one in stored[:SOUGHT_OF_STORED] for column in ASKED]
    print(f"| store | of {len(whole):,} strangers `PRESENT` | `inconclusive` ", end="")
    print(f"| of {len(single)} stored values `absent` | `inconclusive` |\n" + "|---" * 5 + "|")
    for name, write in STORES.items():
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder), stored)
            got = verdicts(folder, whole + single)
        theirs, ours = Counter(got[: len(whole)]), Counter(got[len(whole) :])
        counts = theirs["PRESENT"], theirs["inconclusive"], ours["absent"], ours["inconclusive"]
        print("|", " | ".join([name, *map(str, counts)]), "|", flush=True)
        show(whole, got, ["absent"])
        show(single, got[len(whole) :], ["PRESENT", "inconclusive"])


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] and sys.argv[1].isdigit() else 0)
