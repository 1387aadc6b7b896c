"""Logs, JSON and whole files: which records are named, which go, and that all others stay byte for byte."""

import gzip
import json
import random

import pytest
from cleaning import run_patched
from people import HER, HER_MAIL, HER_NAME, kept, named, removed, scanned, write
from support import prose, run, tarred, with_links, with_modes, zipped

import erasure_selfcheck as es

OTHERS = ["Tobias Wrenfield", "tamarit.oksendal@example.org", "Marit Halloran", "Jörg Oksendal", "nobody"]
CROWD = " ".join(f"person{n}@example.org" for n in range(12))


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


def sayings(rng):
    """(is hers, text)."""
    hers = [True, *(rng.random() < 0.3 for _ in range(rng.randrange(2, 30)))]
    rng.shuffle(hers)
    return [
        (one, f"{prose(rng, 20)} : {rng.choice([HER_NAME, HER_MAIL] if one else OTHERS)} .") for one in hers
    ]


def log_entry(rng, text):
    start = rng.choice(["2026-12-01T10:00:07 ", "WARNING:root:", '10.0.0.1 - - [01/Dec/2026:10:00:07] "'])
    lines = rng.choice(
        [
            [start + text],
            [start + "failed", "Traceback:", '  File "x"', f"KeyError: {text}"],
            [start + text, "", "more"],
        ]
    )
    end = rng.choice(["\n", "\r\n"])
    return (end.join(lines) + end).encode() + rng.choice([b"", b" \xff\x85\n"])


def csv_row(rng, text):
    return rng.choice([f"1;{text};x\n", f'2;"a ""b"";\n{text}";x\r\n', f'3;5" disk;{text}\n']).encode()


def json_line(rng, text):
    return json.dumps({"text": text}, ensure_ascii=rng.random() < 0.5).encode() + b"\n"


def test_everybody_elses_lines_survive(data):
    rng, expected, hers = random.Random(1), {}, {}
    kinds = [
        (".log", log_entry, b""),
        (".csv", csv_row, b"\xef\xbb\xbfn;text;x\n"),
        (".jsonl", json_line, b""),
    ]
    for number in range(90):
        suffix, entry, header = kinds[number % 3]
        entries = [(False, header), *((is_hers, entry(rng, text)) for is_hers, text in sayings(rng))]
        name, whole, pack = f"f{number}{suffix}", b"", rng.choice([bytes, gzip.compress])
        name += "" if pack is bytes else ".gz"
        for is_hers, text in entries:
            if is_hers:
                hers.setdefault(name, set()).add(str(whole.count(b"\n") + 1))
            whole += text
        write(data, name, pack(whole))
        expected[name] = b"".join(text for is_hers, text in entries if not is_hers)
    assert named(f for f in scanned(data)[0].findings if f.removal) == hers
    copy, report = removed(data, "*")
    for name, text in expected.items():
        assert (gzip.decompress if name.endswith(".gz") else bytes)((copy / name).read_bytes()) == text
    assert report.removed[0] == {"place": "*", "record_kind": "line", "count": sum(map(len, hers.values()))}


def test_everybody_elses_members_survive(data):
    rng, expected = random.Random(2), {}
    for number in range(80):
        said, style = sayings(rng), {"indent": rng.choice([None, 0, 2]), "ensure_ascii": rng.random() < 0.5}
        members = [
            (is_hers, f'k:{n}"', {"text": text, "n": [n, 1e22]}) for n, (is_hers, text) in enumerate(said)
        ]
        for is_copy in (False, True):
            items = {key: item for is_hers, key, item in members if not (is_copy and is_hers)}
            value = items if number % 2 else list(items.values())
            text = json.dumps({"version": 1, "items": value, "z": "]}"} if number % 4 < 2 else value, **style)
            expected[f"f{number}.json"] = "\ufeff" * (number % 5 == 0) + text
            if not is_copy:
                write(data, f"f{number}.json", expected[f"f{number}.json"])
    copy, _ = removed(data, "*.json")
    assert {name: (copy / name).read_text("utf-8") for name in expected} == expected


def test_the_last_member_can_go_and_one_under_her_address(data):
    write(data, "cache.json", json.dumps({"a41": HER_NAME, "a42": {"user_id": "u7", "email": HER_MAIL}}))
    assert (removed(data, "cache.json")[0] / "cache.json").read_text() == "{}"


def test_only_a_log_is_proposed(data):
    for name in ("logs/today", "app.log.1", "chat.txt", "rows.jsonl"):
        write(data, name, f'{{"at": "10:00:00", "by": "{HER_NAME}"}}\n{{"at": "10:00:01"}}\n')
    write(data, "talk.txt", f"10:00:00 {HER_NAME}: hello\n10:00:01 Tobias: hello\n")
    write(data, "plain.log", f"started\nmail to {HER_NAME}\n  retried\nstopped\n")
    findings = scanned(data)[0].findings
    assert {f.file for f in findings if f.removal == es.SAFE_TO_REMOVE} == {
        "logs/today",
        "app.log.1",
        "plain.log",
    }
    assert {f.record_kind for f in findings} == {"line"}
    assert (removed(data, "plain.log")[0] / "plain.log").read_text() == "started\nstopped\n"


MAY_BE_SEVERAL = {
    "printed.log": "10:00:00 started\n" + "served somebody\n" * 30 + f"served {HER_NAME}\n",
    "two.log": f"10:00:00 started\nsent to {HER_MAIL}\nsent to bo@example.org\n",
    "long.log": "10:00:00 dump\n" + " row\n" * 300 + f" {HER_NAME}\n",
    "longer.log": f"10:00:00 {HER_NAME}\n" + " row\n" * 300 + "10:00:01 done\n",
    "crowd.log": f"10:00:00 sent to {HER_MAIL} {CROWD}\n",
    "header.csv": f"day,{HER_NAME},Tobias\n1,2,3\n",
    "pretty.jsonl": f'{{\n"name": "{HER_NAME}",\n"note": "asthma"\n}}\n',
    "days.json": json.dumps({"2026-12-01": [{"by": HER_NAME}, {"by": "Tobias"}]}),
    "columns.json": json.dumps({"name": {"0": HER_NAME, "1": "Tobias"}, "age": {"0": 1, "1": 2}}),
    "teams.json": json.dumps([{"team": 1, "people": [{"name": HER_NAME}, {"name": "Tobias"}]}]),
    "logs/usage.json": json.dumps({"names": [HER_NAME, "Tobias"]}),
    "pages.json": json.dumps([[{"by": HER_NAME}, {"by": "Tobias"}]]),
    "lists.json": json.dumps({"2026-12-01": [HER_NAME, "Tobias"]}),
    "parts.json": json.dumps({"staff": {"boss": HER_NAME, "cook": "Bo"}, "rooms": {"hall": 1}}),
    "one.json": json.dumps({"staff": {"boss": HER_NAME, "cook": "Bo"}}),
    "logs/a.xml": f'<a at="10:00:00" to="{HER_NAME}"\nb="10:00:01"/>',
    "colleague.json": json.dumps([{"user_id": "bo", "text": HER_NAME}]),
    "MEMORY.md": f"- {HER_NAME} has asthma\n- Tobias likes tea\n",
    "uploads/graph.graphml": f"<node>{HER_NAME}</node><node>Tobias</node>",
    "uploads/all.txt": f"{HER_MAIL} {CROWD}",
    "uploads/blob": f"\0\0 {HER_MAIL} \0",
}


def test_what_may_hold_others_goes_only_by_its_record(data):
    for name, text in MAY_BE_SEVERAL.items():
        write(data, name, text)
    assert {f.file: f.removal for f in scanned(data)[0].findings} == dict.fromkeys(
        MAY_BE_SEVERAL, es.BY_RECORD
    )
    copy, report = removed(data, "*", "days.json::2026-12-01", "MEMORY.md::whole")
    assert kept(report).keys() == MAY_BE_SEVERAL.keys() - {"days.json", "MEMORY.md"}
    assert all((copy / name).read_text() == MAY_BE_SEVERAL[name] for name in kept(report))
    assert (copy / "days.json").read_text() == "{}"
    assert not (copy / "MEMORY.md").exists()


ROWS = [{"text": HER_NAME}, {"text": "Tobias"}]
NEVER = {
    "nano.json": json.dumps({"embedding_dim": 8, "data": ROWS, "matrix": "AAAA" * 22}),
    "parallel.json": json.dumps({"data": ROWS, "vectors": [[0.1], [0.2]]}),
    "index/rows.json": json.dumps(ROWS),
    "index/rows.jsonl": "".join(json.dumps(row) + "\n" for row in ROWS),
    "index/vectors.npy": "",
    "docstore.json": json.dumps({"docstore/data": {"n1a": ROWS[0]}, "docstore/metadata": {}}),
    f"{HER_NAME}.json": json.dumps({"docstore/data": {}}),
    "twice.json": f'{{"k1a": "{HER_NAME}", "k1a": "Tobias"}}',
    "field.json": json.dumps({"owner": HER_NAME, "data": [{"a": 1}]}),
    "broken.json": f'[{{"text": "{HER_NAME}"}}, {{"te',
    "quotes.csv": f'a,b\n1,"{HER_NAME}\n2,Tobias\n',
    "torn.log.gz": gzip.compress(f"10:00:00 {HER_NAME}\n".encode() + b"10:00:01 x\n" * 9000)[:-9],
    "mixed.log": f"10:00:00 {HER_NAME}\n".encode() + b"10:00:01 x\n" * 900 + "Tobias\n".encode("utf-16"),
    f"uploads/{HER_NAME}.zip": zipped(HER_NAME),
    "uploads/old.tar": tarred(HER_NAME.encode()),
    f"uploads/{HER_NAME}.pkl": b"x",
}


def test_what_is_aligned_damaged_or_an_archive_never_goes(data):
    for name, text in NEVER.items():
        write(data, name, text)
    assert not [f for f in scanned(data)[0].findings if f.removal]
    copy, report = removed(data, "*", "*:*:*", "*::*")
    assert all((copy / name).read_bytes() == (data / name).read_bytes() for name in NEVER)
    assert {"nano.json:data", "field.json", "broken.json", "mixed.log"} <= kept(report).keys()
    assert report.results[0].verdict == "PRESENT"


def test_her_files_and_her_empty_folder_go(data):
    hers = ["uploads/a.txt", f"x/{HER_NAME}.csv", f"{HER_MAIL}/in/notes.bin", "uploads/b.docx"]
    for name in hers:
        write(data, name, zipped(HER_NAME) if "docx" in name else HER_NAME if "txt" in name else "asthma")
    write(data, "uploads/c.txt", "Tobias")
    copy, report = removed(data, ".")
    assert sorted(path.relative_to(copy).as_posix() for path in copy.rglob("*")) == [
        "uploads",
        "uploads/c.txt",
        "x",
    ]
    assert report.exit_code == 0
    copy, report = removed(data, ".", accept="*.bin=kept")
    assert (copy / hers[2]).exists()
    assert "other files are in it" in kept(report).values()


@with_links
def test_nothing_goes_through_a_link_by_its_name_or_outside(data):
    write(data, "shared/plan.txt", "everybody's")
    outside = write(data.parent, "elsewhere/a.log", f"10:00:00 {HER_NAME}\n")
    (data / HER_NAME).symlink_to("shared")
    (data / "logs").symlink_to(outside.parent)
    copy, report = removed(data, "*")
    assert (copy / "shared/plan.txt").exists()
    assert HER_NAME in outside.read_text()
    assert "outside SOURCE" in kept(report)["logs/a.log"]


@with_modes
def test_only_named_places_lose_records_and_never_accepted_ones(data):
    lines = [f"10:00:0{n} {HER_NAME}\n" for n in range(3)]
    for name in "abcd":
        write(data, f"{name}.log", "".join(lines)).chmod(0o640)
    copy, report = removed(data, "a.log::2", "[bd].log", "typo", accept=["b.log::1=kept", "d.log=kept"])
    left = [(copy / f"{name}.log").read_text() for name in "abcd"]
    assert left == [lines[0] + lines[2], lines[0], "".join(lines), "".join(lines)]
    assert (copy / "a.log").stat().st_mode & 0o777 == 0o640
    assert [note for note in report.notes if "--remove" in note] == [
        "--remove found no record to take in: typo"
    ]


def test_neither_the_control_nor_a_part_of_a_word_removes_anything(data):
    lines = ["10:00:00 user_4711 came\n", "10:00:01 user_47110 came\n", "10:00:02 Tobias Wrenfield came\n"]
    write(data, "a.log", "".join(lines))
    copy, _ = removed(data, "a.log", people=(), values="user_4711", control="Tobias Wrenfield")
    assert (copy / "a.log").read_text() == "".join(lines[1:])
    write(data, "user_47110.txt", "x")
    assert (removed(data, "*", "*::*", people=(), values="user_4711")[0] / "user_47110.txt").exists()
    with pytest.raises(es.UsageError, match="--literal"):
        removed(data, "a.log", literal=True)


def test_a_dry_run_lists_each_record_and_a_receipt_counts_them(data):
    write(data, "a.log", f"10:00:00 {HER_NAME}\n" * 12)
    write(data, f"uploads/Claim {HER_NAME}.txt", "x")
    requests = write(data.parent, "erased.csv", f"name,email\n{','.join(HER.values())}\n")
    words = ["clean", data, "--swap", "--requests", requests, "--remove", "a.log", "--remove", "uploads"]
    said = " ".join(run(*words, "--dry-run").stdout.split())
    assert ", ".join(map(str, range(1, 13))) in said
    assert "uploads/Claim *.txt" in said
    assert (data / "a.log").read_text()
    receipts = data.parent / "r.jsonl"
    assert run(*words, "--receipt", receipts).returncode == 0
    counts = {
        entry["place"]: entry["count"] for entry in json.loads(receipts.read_text())["report"]["removed"]
    }
    assert counts == {"a.log": 12, "uploads": 1}
    assert "records" not in json.loads(receipts.read_text())["report"]["removed"][0]
    assert "Oksendal" not in said + receipts.read_text()


@pytest.mark.parametrize(
    ("owner", "fault"),
    [
        ("LineFile", "self.path.write_text('')"),
        ("LineFile", "self.path.with_name('other').write_text('')"),
        ("JsonFile", "self.path.write_text('[]')"),
        ("WholeFile", "self.path.write_text('')"),
    ],
)
def test_a_removal_that_goes_wrong_writes_no_copy(data, owner, fault):
    write(data, "a.log", f"10:00:00 {HER_NAME}\n10:00:01 Tobias\n")
    write(data, "a.json", json.dumps(ROWS))
    write(data, "uploads/a.txt", HER_NAME)
    code = f"@after({owner}, 'delete')\ndef fault(self, chosen, work): {fault}"
    status, report = run_patched(
        data.parent, code, data, data.parent / "new", "--value", HER_NAME, "--remove", "*"
    )
    assert (status, report["written"], (data.parent / "new").exists()) == (3, False, False)
    assert "changed" in report["results"][0]["problems"][0]


PLAIN_MEMBERS = [
    ({"marit": {"text": HER_NAME}, "bo": {"text": "tea"}}, {"bo": {"text": "tea"}}),
    ([[HER_NAME, 41], ["Bo", 42]], [["Bo", 42]]),
    ({"s1a": [{"text": HER_NAME}], "s2a": []}, {"s2a": []}),
    ({"data": ROWS, "tags": ["a"], "none": {}}, {"data": ROWS[1:], "tags": ["a"], "none": {}}),
]


def test_the_shapes_of_a_collection(data):
    for number, (before, _) in enumerate(PLAIN_MEMBERS):
        write(data, f"{number}.json", json.dumps(before))
    copy, _ = removed(data, "*")
    for number, (_, after) in enumerate(PLAIN_MEMBERS):
        assert json.loads((copy / f"{number}.json").read_text()) == after


def test_a_long_cell_goes_and_an_endless_line_stays(data):
    write(data, "a.csv", f"n,text\n1,{'tea ' * 40_000}{HER_NAME}\n2,tea\n")
    write(data, "b.log", f"{HER_NAME}\n" + " " * es.IN_MEMORY)
    copy, report = removed(data, "*")
    assert ((copy / "a.csv").read_text(), list(kept(report))) == ("n,text\n2,tea\n", ["b.log"])


@with_links
def test_a_log_is_reached_through_its_link(data):
    write(data, "z.log", f"10:00:00 {HER_NAME}\n10:00:01 tea\n")
    (data / "current.log").symlink_to("z.log")
    assert (removed(data, "current.log")[0] / "z.log").read_text() == "10:00:01 tea\n"


def test_a_broken_instrument_chooses_no_record(data):
    write(data, "a.log", HER_NAME)
    code = "check_instrument = lambda *_: ['it missed a marker']"
    _, report = run_patched(
        data.parent, code, data, data.parent / "new", "--value", HER_NAME, "--remove", "*"
    )
    assert not report["written"]
