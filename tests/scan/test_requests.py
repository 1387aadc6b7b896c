"""A table of erasure requests, as people and spreadsheets save it."""

import pytest

from erasure.model.errors import UsageError
from erasure.scan.requests import read_requests

TABLE = [
    ["ticket", "first name", "last name", "email", "phone"],
    ["T-1", "Žofia", "Ňuňáková", "zofia@example.org", "491701234567"],
    ["T-2", "Dora", "Velikan", "dora@example.org", ""],
]
PEOPLE = [
    ("T-1", ["Žofia Ňuňáková", "zofia@example.org", "491701234567"]),
    ("T-2", ["Dora Velikan", "dora@example.org"]),
]
CLEAN = "".join(",".join(row) + "\n" for row in TABLE)


def people(folder, text, codec="utf-8", columns=None, label="ticket"):
    (folder / "requests").write_bytes(text.encode(codec))
    table = read_requests(folder / "requests", columns, label)
    return [(person.label, [value.text for _, value in person.values]) for person in table.people]


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace("\n", "\r\n"),
        CLEAN.replace(",", "\t").replace("\n", "\r"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("phone", "phone,remarks"),  # an empty column hides nobody
        "\n,,,,\n" + CLEAN.replace("\n", ",,\n,,,,\n\n"),
        CLEAN.replace("first name,last name,email,phone", "FIRST_NAME,Surname,E-Mail Address,Mobile No."),
        "".join(";".join(f'"{cell}"' for cell in row) + "\n" for row in TABLE),
        CLEAN.replace("491701234567", '"=""491701234567"""').replace("org,\n", "org,N/A\n"),
        ",ticket"
        + CLEAN[6:].replace("T-1", "0,T-1").replace("T-2", "1,T-2").replace("567", "567.0"),  # pandas
    ],
)
def test_every_way_to_save_it_gives_the_same_people(tmp_path, text, codec):
    assert people(tmp_path, text, codec) == PEOPLE


def test_dicts_are_read_like_a_file():
    rows = [dict(zip(TABLE[0], row)) for row in TABLE[1:]]
    rows[0]["phone"], rows[1]["phone"] = 491701234567.0, float("nan")
    table = read_requests(rows, None, "ticket")
    assert [(p.label, [value.text for _, value in p.values]) for p in table.people] == PEOPLE
    assert table.searched == ["first name + last name", "email", "phone"]
    with pytest.raises(UsageError, match="a dict for each person"):
        read_requests({"name": ["Dora Velikan"]}, None, None)


def test_one_column_and_default_labels(tmp_path):
    text = 'Name\n"Velikan, Dora"\n\nBoris Jones\n'
    assert people(tmp_path, text, label=None) == [
        ("request 1", ["Velikan, Dora"]),
        ("request 2", ["Boris Jones"]),
    ]


def test_a_ticket_needs_no_label_and_any_column_can_be_chosen(tmp_path):
    assert [values for _, values in people(tmp_path, CLEAN, label=None)] == [values for _, values in PEOPLE]
    text = "ticket,Kennzeichen,country\nT-1,B-XY 4711,Germany\n"
    assert people(tmp_path, text, columns="kennzeichen") == [("T-1", ["B-XY 4711"])]


@pytest.mark.parametrize(
    "text, how, cause",
    [
        ("Requests of Dora Velikan\n" + CLEAN, {}, "line 1 .* no title above"),
        ("Requests of Dora Velikan,,,,\n" + CLEAN, {"label": None}, "line 1 is no header"),
        (CLEAN.partition("\n")[2], {"label": None}, "line 1 is no header"),
        (CLEAN.replace("phone", "country"), {}, "line 1: column 'country' is not known"),
        (CLEAN.replace("phone", ""), {}, "line 1: column 5 is not known"),
        (CLEAN, {"columns": "email,iban"}, "line 1 .* no column 'iban'"),
        (CLEAN, {"columns": "email,ticket"}, "cannot be one of --columns"),
        (CLEAN.replace("T-2", "T-1"), {}, "line 3 repeats the label of line 2"),
        (CLEAN + "T-3,,,,\n", {}, "line 4 has no value"),
        (CLEAN + "T-3,Dora,,,\n", {}, "line 4 has no value.*too short"),
        (CLEAN + "T-3,Dora,Velikan, Jr.,dora@example.org,030 123456\n", {}, "line 4 has more cells"),
        (CLEAN.replace("Žofia", '"Žofia'), {}, "line 2 has a misplaced quote"),
        (CLEAN.replace("491701234567", "4.91701E+11"), {}, "line 2: a spreadsheet has spoilt 'phone'"),
        (CLEAN.replace("Žofia", "?ofia"), {}, "line 2: .* a letter was lost"),
        (CLEAN.replace("491701234567", "#ERROR!"), {}, "line 2: a spreadsheet has spoilt 'phone'"),
        (CLEAN.replace("phone", "phone" + ",mail" * 200), {}, "line 1 is past the limit"),
        (CLEAN.partition("\n")[0], {}, "one row for each person"),
    ],
)
def test_what_could_be_misread_is_refused_by_line_and_cause(tmp_path, text, how, cause):
    with pytest.raises(UsageError, match=cause) as refusal:
        people(tmp_path, text, **how)
    assert not [word for word in ("Dora", "ofia", "example", "4917") if word in str(refusal.value)]
