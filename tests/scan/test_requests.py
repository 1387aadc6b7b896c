"""A table of erasure requests, as people and spreadsheets save it."""

import random
import re
import shlex
import zipfile
from contextlib import suppress

import pytest

from erasure.model.errors import UsageError
from erasure.scan.requests import read_requests
from erasure.scan.search import checked_search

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
        "Requests, March; by Dora Velikan\nContact,dpo@example.org\n\n" + CLEAN + "Total: 2,,,,\n",
        "sep=|\n" + CLEAN.replace(",", "|"),
        CLEAN + CLEAN.partition("\n")[0],
        CLEAN.replace("first name,last name,email,phone", "Vorname,Name,Sähköposti,Handynummer"),
        CLEAN.replace("first name,last name,email,phone", "Prénom,Nom,Adresse e-mail,Numéro de téléphone"),
        CLEAN.replace("first name,last name,email,phone", "Nombre,Apellidos,Correo electrónico,Móvil"),
        CLEAN.replace("first name,last name,email,phone", "Имя,Фамилия,Эл. почта,Номер телефона"),
        CLEAN.replace("first name,last name,email,phone", "名,姓,メールアドレス,電話番号"),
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
        ("Dora Velikan\nIda Holm\n", {"label": None}, "expected a header"),
        (CLEAN.partition("\n")[2], {"label": None}, "add --columns .column 2\\+column 3,column 4. and"),
        ("ticket,status\nT-1,open\n", {}, "line 1 names no column"),
        ("ticket,name\nT-1,???\n", {}, "a letter was lost"),
        (CLEAN, {"columns": "email,iban"}, "line 1 .* no column 'iban'"),
        (CLEAN, {"columns": "email,ticket"}, "cannot be one of --columns"),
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


def values_of(**cells):
    (person,) = read_requests([cells], None, None).people
    return [tuple(value) for _, value in person.values]


def test_a_help_desks_export_is_searched_for_its_requesters_only(tmp_path):
    (tmp_path / "export.csv").write_text(
        "ID,Received,State,Subject,Requester,Reach at,Assignee email,Seen by,Order,User ID\n"
        "4411,02.03.2026,open,Erase dora@example.org,Dora Velikan,030 2055 5785,al@example.org,"
        "bo@example.org,202603021234,user_41\n"
        "4411,03.03.2026,open,Erase me,Ida Holm,+49 30 2055 5786,cy@example.org,"
        "bo@example.org,202603031234,u7\n"
    )
    table = read_requests(tmp_path / "export.csv", None, None)
    assert table.searched == ["Requester", "Reach at", "User ID"]
    assert table.passed_over == ["Received", "State", "Subject", "Assignee email", "Seen by", "Order"]
    assert [person.label for person in table.people] == ["4411", "4411 (line 3)"]
    assert [value.kind for _, value in table.people[0].values] == ["name", "phone", "id"]
    assert (table.user_ids, table.people[1].short_ids) == (["user_41", "u7"], [("User ID", "u7")])


@pytest.mark.parametrize("first", ["Keresztnév", "First name"])
def test_the_columns_of_a_refusal_can_be_pasted(tmp_path, first):
    text = f'ticket,{first},"Vezetéknév, teljes",email\nT-1,Dora,Velikan,dora@example.org\n'
    with pytest.raises(UsageError) as refusal:
        people(tmp_path, text)
    (columns,) = shlex.split(re.search("add --columns (.*) and if not", str(refusal.value))[1])
    assert people(tmp_path, text, columns=columns) == [("T-1", ["Dora Velikan", "dora@example.org"])]


def test_the_parts_of_an_address_make_one_value():
    german = {"PLZ": "10115", "Ort": "Berlin", "Straße": "Lindenallee", "Hausnummer": "45", "Land": "DE"}
    assert values_of(**german) == [("Lindenallee 45, 10115, Berlin", "address")]
    american = {"Address 1": "14 Larkspur Lane", "Address 2": "", "City": "Dayton", "State": "OH"}
    assert values_of(**american) == [("14 Larkspur Lane, Dayton, OH", "address")]
    assert values_of(name="Ida Holm", street="", city="Dayton") == [("Ida Holm", "name")]


@pytest.mark.parametrize(
    "column, cell, texts",
    [
        ("email", "mailto:ida@example.org", ["ida@example.org"]),
        ("email", "'ida.o'holm@example.org'", ["ida.o'holm@example.org"]),
        ("email", '"Holm, Ida" <ida@example.org>', ["ida@example.org", "Holm, Ida"]),
        ("email", "ida@example.org (old), ih@example.com.", ["ida@example.org", "ih@example.com"]),
        ("email", ["ida@example.org", "ih@example.com"], ["ida@example.org", "ih@example.com"]),
        ("name", "Ida Holm (ida@example.org)", ["ida@example.org", "Ida Holm"]),
        ("name", "\u201cDr. Ida Holm\u201d (VIP)", ["Ida Holm"]),
        ("name", "Ida Holm / Ida Berg\nIda Lund", ["Ida Holm", "Ida Berg", "Ida Lund"]),
        ("name", "<b>Ida\xa0O&#39;Holm</b>", ["Ida O'Holm"]),
        ("name", "Marisol\nQuenneville", ["Marisol Quenneville"]),
        ("phone", "tel:+493020555785", ["+493020555785"]),
        ("phone", "030/2055 5785 (home) or 0170 1234567 x12", ["030/2055 5785", "0170 1234567"]),
        ("user id", "ID: user_41, user_42", ["user_41", "user_42"]),
        ("user id", "auth0|5f7c:8ec7", ["auth0|5f7c:8ec7"]),
        ("address", "Lindenallee 45\n10115 Berlin", ["Lindenallee 45, 10115 Berlin"]),
    ],
)
def test_a_cell_gives_each_of_its_values_without_wrapping(column, cell, texts):
    assert [text for text, _ in values_of(**{column: cell})] == texts


@pytest.mark.parametrize("cell", ["Anna and Tom Berg", "Tom Berg, Ida Holm", "Ida Holm (Ida Berg)"])
def test_a_cell_that_may_hold_another_name_is_not_cleared(cell):
    assert read_requests([{"name": cell}], None, None).people[0].unsearched


def workbook(path, *sheets):
    """Each sheet is (its state, the XML of its rows), as Excel writes them."""
    main = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main" xmlns:r="r"'
    texts = "<si><t>Name</t></si><si><r><t>Dora </t></r><r><t>Velikan</t></r><rPh><t>ドラ</t></rPh></si>"
    links = '<Relationship Id="s" Type="x/sharedStrings" Target="/xl/sharedStrings.xml"/>'
    listed = ""
    with zipfile.ZipFile(path, "w") as book:
        for n, (state, rows) in enumerate(sheets):
            book.writestr(f"xl/w/{n}.xml", f"<worksheet {main}><sheetData>{rows}</sheetData></worksheet>")
            links += f'<Relationship Id="r{n}" Type="x/worksheet" Target="w/{n}.xml"/>'
            listed += f'<sheet name="s{n}" state="{state}" r:id="r{n}"/>'
        book.writestr("xl/sharedStrings.xml", f"<sst {main}>{texts}</sst>")
        book.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        book.writestr("xl/workbook.xml", f"<workbook {main}><sheets>{listed}</sheets></workbook>")
    return path


TITLE = '<row r="1"><c r="A1" t="inlineStr"><is><t>Erasure requests</t></is></c></row>'
ROWS = (
    f'{TITLE}<row r="3"><c r="B3" t="s"><v>0</v></c><c r="D3" t="str"><v>Phone</v></c></row>'
    '<row r="4"><c r="A4"><v>46083</v></c><c r="B4" t="s"><v>1</v></c>'
    '<c r="D4"><v>4.91701234567E+11</v></c></row>'
)


def test_a_workbook_is_read_from_the_sheet_that_lists_people(tmp_path):
    path = workbook(tmp_path / "r.xlsx", ("visible", TITLE), ("hidden", ROWS), ("visible", ROWS))
    (person,) = read_requests(path, None, None).people
    assert [value.text for _, value in person.values] == ["Dora Velikan", "491701234567"]


@pytest.mark.parametrize(
    "sheets, cause",
    [
        ([ROWS, ROWS], "several sheets"),
        ([ROWS.replace('r="4"', 'r="4" hidden="1"')], "row 4 is hidden"),
        ([ROWS.replace("E+11", "E+17")], "row 4: a spreadsheet has spoilt 'Phone'"),
        ([ROWS.replace("<v>4.91701234567E+11</v>", "<f>A1</f>")], "row 4: a spreadsheet has spoilt"),
        ([ROWS[:-3]], "damaged"),
    ],
)
def test_a_workbook_that_could_be_misread_is_refused(tmp_path, sheets, cause):
    with pytest.raises(UsageError, match=cause):
        read_requests(workbook(tmp_path / "r.xlsx", *(("visible", rows) for rows in sheets)), None, None)


@pytest.mark.parametrize(
    "pasted", ["'Ida Holm',", "name: Ida Holm", "- `Ida Holm`", "Ida Holm # ticket 4411"]
)
def test_a_typed_value_loses_its_wrapping_too(pasted):
    assert checked_search(values=pasted).values == ["Ida Holm"]
    assert checked_search(values=pasted, literal=True).values == [pasted]


def test_a_number_of_another_kind_is_not_taken_for_a_users():
    row = {"Name": "Ida Holm", "Requester ID": "42", "Kundennummer": "43", "Customer no.": "44"}
    (person,) = read_requests([row], None, None).people
    assert (person.short_ids, person.unsearched[0][0]) == ([("Customer no.", "44")], "Kundennummer")


def test_any_table_is_read_or_refused(tmp_path):
    rng = random.Random(1)
    cells = [
        *TABLE[0],
        *TABLE[1],
        "",
        "",
        "id",
        "State",
        "City",
        "Street",
        "42",
        "<",
        ";",
        '"',
        "()",
        "a@",
        "+",
    ]
    for _ in range(1500):
        rows = (",".join(rng.choices(cells, k=rng.randint(1, 4))) for _ in range(rng.randint(1, 4)))
        with suppress(UsageError):
            assert all(values for _, values in people(tmp_path, "\n".join(rows), label=None))
