"""A request is about records: the same people get the same verdicts in every container that shows them."""

import json
import pickle
import random

import pytest
from containers import CONTAINERS, as_lines, columnar, table_of
from support import database, read, verdict, verdict_on

import erasure_selfcheck as es

FOUND, CLEARED, OPEN = ["PRESENT"], ["absent"], ["PRESENT", "inconclusive"]


def asked(text):
    return es.Value(text, es.kind_by_shape(text))


COLUMNAR = ("lance", "parquet", "arrow")
COLUMNS = (
    "first_name",
    "status",
    "last_name",
    "email",
    "user_id",
    "customer_no",
    "street",
    "zip",
    "town",
    "note",
)
ROWS = [
    ("Joanna", "active", "Lindqvist", "mjoanna@example.org", "acct_7310", 552017,
     "118 Alder Row", "97214", "Tilbury", "Ask Christoph Baumann today"),
    ("Pavel", "closed", "Okafor", "p.okafor@example.com.au", "acct_88", 9552018,
     "Kiefernweg 4", "24103", "Kiel", "Call +49 431 5550912 soon"),
    ("Дарья", "active", "Ёлкина", "d.e@example.net", "acct_5", 700111,
     "улица Садовая, 17", "190031", "Тверь", "Счёт для Олега Громова готов"),
    ("秀英", "active", "陈", "chen@example.net", "acct_6", 700112,
     "5 Quay Street", "11111", "Harwich", "林志强"),
    ("Ida", "active", "Roy", "ida@example.net", "acct_9", 700113,
     "9 Mill Lane", "22222", "Jackson", "Met Hugo Marsh, Petra Vance"),
]  # fmt: skip
EXPECTED = {
    "Joanna Lindqvist": OPEN, "Okafor, Pavel": OPEN, "Дарья Ёлкина": OPEN, "陈秀英": OPEN, "Ida Roy": OPEN,
    "Anna Lindqvist": CLEARED, "Joanna Okafor": CLEARED, "Pavel Lindqvist": CLEARED, "林秀英": CLEARED,
    "Christoph Baumann": FOUND, "Christoph Baum": CLEARED, "Stoph Baumann": CLEARED,
    "Hugo Marsh": FOUND, "Petra Marsh": CLEARED, "Олег Громов": OPEN, "林志强": FOUND, "林志": CLEARED,
    "mjoanna@example.org": FOUND, "joanna@example.org": CLEARED, "p.okafor@example.com": CLEARED,
    "okafor@example.com.au": CLEARED, "mjoanna@example.net": CLEARED,
    "acct_7310": FOUND, "acct_731": CLEARED, "acct_88": FOUND, "acct_8": CLEARED,
    "552017": FOUND, "552018": CLEARED, "0431 5550912": FOUND, "+49 431 555091": CLEARED,
    "118 Alder Row, Tilbury 97214": FOUND, "18 Alder Row, Tilbury 97214": CLEARED,
    "Kiefernweg 4, 24103 Kiel, Germany": FOUND, "Kiefernweg 4, 80331 München": CLEARED,
    "Kiefernweg 9, 24103 Kiel": CLEARED, "190031, Тверь, улица Садовая, 17": OPEN,
}  # fmt: skip


@pytest.mark.parametrize(
    "write",
    [
        *(pytest.param(w, id=name) for name, w in CONTAINERS.items()),
        *(
            pytest.param(columnar(n), id=n, marks=pytest.mark.libraries)
            for n in ("lance", "parquet", "arrow")
        ),
    ],
)
def test_the_same_verdicts_in_every_container(tmp_path, write):
    write(tmp_path, [dict(zip(COLUMNS, row)) for row in ROWS])
    for needles in (list(map(asked, EXPECTED)), list(EXPECTED)):  # --value finds more, and never less
        reading, wrong = read(tmp_path, *needles), {}
        for number, (text, right) in enumerate(EXPECTED.items()):
            doubted = any(gap.needle in (None, number) for gap in reading.gaps)
            got = "PRESENT" if reading.places(number) else "inconclusive" if doubted else "absent"
            if got not in right and (right != CLEARED or needles[0] != "Joanna Lindqvist"):
                wrong[text] = got
        assert not wrong


@pytest.mark.parametrize(
    "value, stored",
    [
        ("Jan Kowalski", "faktura dla Jana Kowalskiego gotowa"),
        ("Anna Nowak", "list do Anny Nowak wysłany"),
        ("Petr Dvořák", "napiš Petrovi Dvořákovi zítra"),
        ("Matti Laine", "soita Matti Lainelle huomenna"),
        ("Kovács János", "írtam Kovács Jánosnak tegnap"),
        ("Ayşe Yılmaz", "Ayşe Yılmaz'ın siparişi"),
        ("Γιώργος Παππάς", "η παραγγελία του Γιώργου Παππά ήρθε"),
        ("Ольга Белова", "позвоните Ольге Беловой завтра"),
        ("Ольга Белова", "позвоните Ольге Беловой завтра".encode("cp1251")),
        ("محمد عباس", "اتصل بمحمد عباس غدا"),
        ("김민준", "김민준은 내일 옵니다"),
        ("山田 太郎", "山田太郎様からのお問い合わせ"),
        ("鈴木晃", '{"first": "晃", "id": 7, "last": "鈴木"}'),
        ("佐々木英樹", '{"first": "英樹", "id": 7, "last": "佐々木"}'),
        (
            "Flat 4, Elm Wharf, AL8 1WQ Luton",
            '{"at": "Flat 4, Elm Wharf", "zip": "AL8 1WQ", "town": "Luton"}',
        ),
        ("王建", '{"content": "我是王建"}'),
        ("Maria Lopez Garcia", "we wrote to Maria Lopez about it"),
        ("Dora Velikan", "signed by D. Velikan on Monday"),
        ("Юлия Петрова", "booked by Yuliya Petrova"),
        ("Юлия Петрова", "PETROVA, IULIIA"),
        ("Dora Maria Velikan", "from dora.velikan@example.org"),
        ("Hauptstraße 5, 10115 Berlin", "Lieferung an Hauptstr. 5 in Berlin"),
        ("14 Larkspur Lane, Apt 5, Dayton, OH 45402", "Dayton 45402, Larkspur Ln 14"),
        ("8, Rue Hanovre, Paris, 75002, France", "8, Rue Hanovre|Paris|France|75002"),
        ("ann.weber@example.org", "q=write+to+ann.weber%40example.org"),
        ("ann.weber@example.org", "export_ann.weber@example.org.json"),
        ("ann.weber@example.org", pickle.dumps(["ann.weber@example.org", "x"], 0)),
        ("48151623", "2024-05-01 12:03:04,48151623,login"),
        ("481516", '{"counterparty_id": 481516}'),
        ("481516", '{"discount_holder": 481516}'),
        ("Dora Velikan", '{"name": "Dora", "surname": "Velikan", "last_login": "2024-01-02"}'),
        ("Dora Velikan", '{"first": "Dora", "last": "Marsh", "maiden_name": "Velikan"}'),
        ("Dora Velikan", '{"name": "dora maria velikan"}'),
        ("Dora Velikan", '{"name": "Dora Maria Luisa Velikan"}'),
        ("Dora Velikan", "Contacted Velikan, Dora Maria was admitted"),
        ("Dora Velikan", "Call D. Velikan tomorrow"),
        ("Dora Maria Velikan", "Call Dora Velikan tomorrow"),
        ("Dora Maria Velikan", "I met Dora Velikan, CEO of Acme"),
        ("Alte Straße 9, 50667 Köln", "an die Alte Str. 9, 50667 Köln"),
        ("14 Oak Terrace, Dayton, OH 45402", "to 14 Oak Ter, Dayton, OH 45402"),
        ("Ulmenweg 9a, 50667 Köln", "Köln: Ulmenweg 9 a, D-50667"),
        ("Ulmenweg 9, 50667 Köln", '{"street": "Ulmenweg", "house": 9, "zip": "50667", "city": "Köln"}'),
        ("Ulmenweg 9, 50667 Köln", "street: Ulmenweg\nnumber: 9\nzip: 50667\n"),
        ("Ulmenweg 9, 50667 Köln", "Ulmenweg\x1f50667\x1fKöln"),
        ("Ulmenweg 9, 50667 Köln", '{"street": "Ulmenweg 9", "order_id": 48151}'),
        ("pl. Jadwigi 94, 87-807 Ełk", '{"street": "pl. Jadwigi 94", "zip": "87-807", "town": "Ełk"}'),
        ("Jadwigi 94, 87-807 Warszawa", '{"street": "Jadwigi 94", "zip": "87-807", "town": "Warsaw"}'),
        ("dora@example.org", "export/dora@example.org-2024.csv"),
        ("dora@example.org", '{"key": "memories.dora@example.org"}'),
        ("user_41", "session-user_41_2026.json"),
        ("Dora Velikan", "first=Dora level=info last=Velikan"),
        ("Dora Velikan", '{"First": {"S": "Dora"}, "Id": {"N": "7"}, "Last": {"S": "Velikan"}}'),
        ("Dora Velikan", "<p>\n <a>Dora</a>\n <id>7</id>\n <b>Velikan</b>\n</p>"),
        ("Dora Velikan", json.dumps({"first": "Dora", "bio": "word " * 4000, "last": "Velikan"})),
        ("Dora Velikan", "INSERT INTO t VALUES (1,'Hugo','x','Marsh'),(2,'Dora','y','Velikan');"),
        (
            "Dora Velikan",
            as_lines({"response": t, "done": False} for t in ("Hi", " Do", "ra", " Vel", "ikan")),
        ),
        ("Dora Velikan", "".join(f"content={t!r} id='run-1'\n" for t in ("Hi", " Do", "ra", " Vel", "ikan"))),
        ("李秀芳", as_lines({"delta": {"content": token}} for token in "你好李秀芳")),
        ("Zoë Müller", rb"{\rtf1\ansi Dear Zo\u235? M\'fcller,\par}"),
    ],
)
def test_the_same_person_is_not_cleared(tmp_path, value, stored):
    assert verdict_on(tmp_path, stored, asked(value)) in OPEN
    assert verdict(tmp_path, value) in OPEN


@pytest.mark.parametrize(
    "value, stored",
    [
        ("John William", '{"name": "John Williams"}'),
        ("Dora Velikan", "signed by Petra D. Velikan and by P. D. Velikan"),
        ("Dora Velikan", "from dvelikan@example.org"),
        ("Mario Rossi", "grazie a Maria Rossi per tutto"),
        ("Daniel Peters", "ask Daniel Peterson about it"),
        ("Мария Лопес", "Участники: Карлос Лопес, Мария Сантос"),
        ("Maria Lopez", "To: Santos, Maria; Lopez, Carlos"),
        ("Maria Lopez", "INSERT INTO t VALUES ('Maria','Santos'),('Carlos','Lopez');"),
        ("Dora Maria Velikan", "we wrote to Dora Petra Velikan"),
        ("田中 太郎", '{"name": "小田中 太郎"}'),
        ("user_41", "role,tokens\nuser,41\n"),
        ("Ulmenweg 9, 50667 Köln", '{"street": "Ulmenweg", "house": 8, "zip": "50667", "city": "Köln"}'),
        ("481516", "call +34 481 516 734"),
        ("481516", "sent 481516 bytes"),
        ("481516", "at 1767160000.481516"),
        ("12345678", "trace 12345678-55a7-4f0e-9d3b-7a1c2e4f6a88"),
    ],
)
def test_somebody_else_is_cleared(tmp_path, value, stored):
    assert verdict_on(tmp_path, stored, asked(value)) == "absent"


ODD_WORDS = """Dora van O'Brien-Roy J. Müller ß Ёлкина 山田 々 김 محمد İz 9 14a 50667 AL8 1WQ Apt. Str. 1/2
    +44 (0)20 user_7 a.b@example.org #3 Jr., Lane, 2026"""


@pytest.mark.parametrize("kind", [es.NAME, es.EMAIL, es.PHONE_NUMBER, es.POSTAL_ADDRESS, es.ID])
def test_any_value_in_a_field_of_its_own_is_present(tmp_path, kind):
    rng = random.Random(kind)
    texts = {" ".join(rng.choices(ODD_WORDS.split(), k=rng.randint(2, 6))) for _ in range(150)}
    values = [es.Value(text, kind) for text in sorted(texts) if len(es.letters_in(text)) >= 6]
    (tmp_path / "log").write_text(as_lines({"field": value.text, "n": "x"} for value in values))
    reading = read(tmp_path, *values)
    assert not [value.text for number, value in enumerate(values) if not reading.places(number)]


@pytest.mark.parametrize("tokenizer", ["unicode61", "trigram"])
def test_an_index_without_its_rows_has_edges_too(tmp_path, tokenizer):
    with database(tmp_path / "app.db") as db:
        db.execute(f"CREATE VIRTUAL TABLE t USING fts5(x, content='', tokenize={tokenizer})")
        db.execute("INSERT INTO t VALUES ('from Joanna Lindqvist as acct_7310 on 0431 555 09 12 today')")
    values = "Joanna Lindqvist", "Anna Lindqvist", "acct_731", "+494315550912"
    assert [verdict(tmp_path, asked(value)) for value in values] == [
        "PRESENT",
        "absent",
        "absent",
        "inconclusive",
    ]


def test_the_first_term_of_a_leaf_without_its_header(tmp_path):
    with database(tmp_path / "app.db") as db:
        db.execute("CREATE VIRTUAL TABLE t USING fts5(x, content='')")
        texts = ["call +44 20 7946 0958", *(" ".join(f"w{n}x{k}" for k in range(20)) for n in range(400))]
        db.execute("INSERT INTO t SELECT value FROM json_each(?)", [json.dumps(texts)])
        db.execute("DROP TABLE t")
    assert b"0958" in (tmp_path / "app.db").read_bytes()
    assert verdict(tmp_path, "+44 20 7946 0958") in OPEN


def test_old_copies_of_live_terms_add_up_to_nobody(tmp_path):
    rows = [{"a": f"Anna{n % 50} Berg{n}", "b": f"user {n}"} for n in range(1500)]
    CONTAINERS["word index"](tmp_path, rows)
    assert not read(tmp_path, *(es.Value(f"Anna{n} Berg{n + 1001}", es.ID) for n in range(50))).gaps


def test_a_reply_with_a_row_for_each_token(tmp_path):
    tokens = "Hello| Do|ra| Vel|ikan|,| how| are| you".split("|")
    table_of("CREATE TABLE t({})")(tmp_path, [{"run": "run-a7", "token": token} for token in tokens])
    assert verdict(tmp_path, asked("Dora Velikan")) == "PRESENT"


def test_a_window_that_ends_inside_a_word_makes_no_edge(tmp_path, monkeypatch):
    monkeypatch.setattr(es, "CHUNK", 1 << 15)
    for shift in range(-24, 4):
        line = "x " * 20 + "Joanna Lindqvisten;" + "y " * 40
        (tmp_path / "log").write_text("".join(("." * (es.CHUNK + shift - 40), line, "." * 9000, line * 4)))
        assert verdict(tmp_path, asked("Anna Lindqvist")) == "absent"


def test_value_says_when_it_is_inside_a_longer_word(tmp_path):
    (tmp_path / "log").write_text("by acct_7310 today")
    assert [place.spelling for place in read(tmp_path, "acct_731").places(0)] == [es.INSIDE_WORD]


@pytest.mark.libraries
def test_names_in_two_columns_without_the_library(tmp_path):
    columnar("arrow")(tmp_path, [dict(zip(COLUMNS, row)) for row in ROWS])
    verdicts = [verdict(tmp_path, asked(name), libraries=False) for name in ("Pavel Okafor", "Pavel Marek")]
    assert verdicts == ["inconclusive", "absent"]
