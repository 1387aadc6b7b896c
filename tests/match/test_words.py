"""Letters and digits decide, and what stands between them does not."""

import json
import random
import struct

import pytest
from support import read, verdict, verdict_on, zipped

import erasure_selfcheck as es

PERSON, NUMBER, POST = "Ottilie Brandvold", "+44 20 7946 0958", "ottilie.brandvold@example.org"
FILLER = "\nthis line keeps it from the end of its field\n"


@pytest.mark.parametrize(
    "value, stored, spelling",
    [
        (PERSON, "dear OTTILIE BRANDVOLD,", ""),
        (PERSON, "sort key: Brandvold, Ottilie", es.REORDERED),
        ("Brandvold, Ottilie", f"ask {PERSON} first", es.REORDERED),
        ("Ann Lee", "from Lee, Ann today", es.REORDERED),
        (PERSON, "graph node ottilie-brandvold", es.RESPACED),
        (PERSON, "class OttilieBrandvold:", es.RESPACED),
        (PERSON, "mailtoottiliebrandvoldnow", es.INSIDE_WORD),
        ("Ann Lee", "user ann_lee wrote", es.RESPACED),
        ("Ann Lee", "user Annlee wrote", es.RESPACED),
        ("Dora Weld", "user doraweld wrote", es.RESPACED),
        ("Dora Weld", "userdora_weld wrote", es.INSIDE_WORD),
        ("王伟芳", "客户 王 伟 芳 来电", es.RESPACED),
        ("Sean O'Brien", "ask SEAN\nO'BRIEN first", ""),
        ("7946-0958-11", "version 1.7946-0958-11 of it", ""),
        ("1234567.89", "paid 1234567.89 today", ""),
        (PERSON, "7;Ottilie;Brandvold;NO", es.RESPACED),
        (PERSON, ">> met Ottilie\n>> Brandvold there", es.RESPACED),
        (PERSON, "# met Ottilie\n# Brandvold there", es.RESPACED),
        (PERSON, "10:00:01 INFO met Ottilie\n10:00:02 INFO Brandvold there", es.RESPACED),
        (PERSON, "\x1b[32mOttilie\x1b[0m Brandvold", ""),
        (PERSON, "<b>Ottilie</b> Brand<wbr>vold", es.RESPACED),
        (PERSON, "**Ottilie** _Brandvold_", es.RESPACED),
        (POST, "X-To: ottilie.bra\r\n ndvold@example.org", es.RESPACED),
        ("Noemie Lefevre", "merci, Noémie Lefèvre", es.REACCENTED),
        ("Noémie Lefèvre", "merci, Noemie Lefevre", es.REACCENTED),
        ("Søren Łuczak", "hi Soren Luczak", es.REACCENTED),
        ("Günther Höfling", "an Guenther Hoefling", es.REACCENTED),
        ("Guenther Hoefling", "an Günther Höfling", es.REACCENTED),
        ("Noémie Lefèvre", "Noémie Lefèvre".encode().decode("cp1252"), es.MISDECODED),
        ("Ulmenweg 9 50667 Köln", "nach Ulmenweg 9,\n50667 Köln", es.RESPACED),
        (NUMBER, "tel:+442079460958", es.RENUMBERED),
        (NUMBER, "ring 020 7946 0958 now", es.RENUMBERED),
        (NUMBER, "ring +44 (0)20 7946-0958 now", es.RENUMBERED),
        (NUMBER, "ring 0044-20-79460958 now", es.RENUMBERED),
        ("020 7946 0958", f"ring {NUMBER} now", es.RENUMBERED),
        ("(202) 555-0143", "ring +1 202.555.0143 now", es.RENUMBERED),
        ("1-202-555-0143", "ring (202) 555-0143 now", es.RENUMBERED),
        ("13800138000", "ring +8613800138000 now", es.RENUMBERED),
        ("11 91234-5678", "ring +5511912345678 now", es.RENUMBERED),
        ("98765 43210", "from 919876543210@chat.example.org", es.RENUMBERED),
        ("15123456789", "ring +4915123456789 now", es.RENUMBERED),
        ("030 1234567", "ring 49301234567 now", es.RENUMBERED),
        ("8 916 123 45 67", "ring +79161234567 now", es.RENUMBERED),
        ("+7 916 123-45-67", "ring 89161234567 now", es.RENUMBERED),
        ("00481516", '{"customer_id":481516}', es.RENUMBERED),
        ("'00481516", "customer 481516", es.RENUMBERED),
        ("481516", '{"customer_id":"000481516"}', ""),
        ("12025550143.0", "id 12025550143", ""),
    ],
)
def test_another_spelling_is_found_and_named(tmp_path, value, stored, spelling):
    (tmp_path / "notes").write_text(f"{FILLER}{stored}{FILLER}", "utf-8")
    assert [place.spelling for place in read(tmp_path, value).places(0)] == [spelling]


def test_a_name_across_the_runs_of_a_word_document(tmp_path):
    runs = "".join(f"<w:r><w:rPr><w:b/></w:rPr><w:t>{run}</w:t></w:r>" for run in ("Otti", "lie Brandvold"))
    assert verdict_on(tmp_path, zipped(runs, name="word/document.xml"), PERSON) == "PRESENT"


@pytest.mark.parametrize(
    "value, stored",
    [
        (PERSON, "Ottilie Marsh met Hugo Brandvold at noon"),
        (PERSON, "We thanked Hugo Brandvold. Ottilie Marsh left early"),
        (POST, '{"to": "hugo.brandvold@example.org", "cc": "ottilie.marsh@example.org"}'),
        ("Ann Lee", "the plan needs a fan; nleep"),
        ("Ann Lee", "a van nle e"),
        ("Michael Roth", "from Michal Roth today"),
        ("Ulmenweg 9, 50667 Köln", "nach Ulmenweg 8, 50667 Köln bitte"),
        (NUMBER, "ring +44 20 7946 0959 now"),
        (NUMBER, "ring +33 20 7946 0958 now"),
        (NUMBER, "[0.2079460958, -0.13442079460958]"),
        (NUMBER, "order 9912079460958771 shipped"),
        ("481516", f"{FILLER}order 1000481516{FILLER}"),
        ("202 555 0143", f"{FILLER}at 1732025550143{FILLER}"),
        (PERSON, "Ottilie thanked Brandvold today"),
        ("Maria de la Cruz", "from Maria Cruz today"),
        (NUMBER, "sizes 20,79,46,09,58 left"),
    ],
)
def test_somebody_else_stays_absent(tmp_path, value, stored):
    assert verdict_on(tmp_path, stored, value) == "absent"


@pytest.mark.parametrize(
    "pasted",
    [
        f"{PERSON} (ticket 88)",
        f"customer: {PERSON}",
        f"Dr. {PERSON}",
        f"Mrs {PERSON}",
        f"Hugo Marsh\n{PERSON}",
        f"Hugo Marsh; {PERSON}",
        f"Bartholomew Featherstonehaugh, {PERSON}",
        f"Hugo Marsh <{POST}>",
        f"hugo@example.org,{POST}",
        f"Hugo Marsh, {NUMBER}",
        "020 7946 0958 ext. 22",
        "0044 (0)20 7946 0958 x22",
        "07700 900123 / 020 7946 0958",
        "07700 900123/020 7946 0958",
        "020 7946 0958; 07700 900123",
    ],
)
def test_one_of_several_values_pasted_as_one_is_no_all_clear(tmp_path, pasted):
    stored = json.dumps({"who": f"we met {PERSON} there", "mail": POST, "phone": NUMBER})
    assert verdict_on(tmp_path, stored, pasted) == "inconclusive"


@pytest.mark.parametrize("as_text", [False, True])
def test_no_list_of_values_makes_noise_count_as_text(tmp_path, as_text):
    rng = random.Random(3)
    numbers = [rng.gauss(0, 0.05) for _ in range(100_000)]
    (tmp_path / "v").write_bytes(
        json.dumps(numbers).encode() if as_text else struct.pack("100000f", *numbers)
    )
    phones = [str(rng.randrange(10**9, 10**10)) for _ in range(50)]
    names = ["Ida Roy", "Ольга Белова", "李小龙", "Åsa Öberg", "Trần Thị Mai", "Ελένη Νίκου", NUMBER]
    reading = read(tmp_path, *phones, *names)
    assert (reading.hits, reading.gaps) == (set(), set())


@pytest.mark.parametrize(
    "short, long",
    [
        (PERSON, "Ottilie Marie Brandvold"),
        ("Dora Velikan", "Dora Maria Velikan"),
        ("Alexandra Li", "ALEXANDRA M. LI"),
        ("Ольга Белова", "Ольга Петровна Белова"),
    ],
)
def test_a_middle_name_on_one_side_only_is_no_all_clear(tmp_path, short, long):
    for value, stored in ((short, long), (long, short)):
        assert verdict_on(tmp_path, f"we wrote to {stored} about the order", value) == "inconclusive"
    last_first = ", ".join(reversed(long.rsplit(" ", 1)))
    assert verdict(tmp_path, last_first) == "inconclusive"


@pytest.mark.parametrize(
    "value, stored",
    [
        ("Ann Lee", "ANn Lee"),
        ("Ann Lee", "ann_lee"),
        ("Mia K", "Mia K"),
        ("AnnL7", "AnnL7"),
        ("2079460958", "720794609587"),
        (NUMBER, "7020 7946 09587"),
        (NUMBER, "+4420794609587"),
    ],
)
def test_in_a_binary_record_the_next_field_follows_without_a_gap(tmp_path, value, stored):
    expected = "absent" if stored == "ANn Lee" else "PRESENT"  # such letters are noise
    assert verdict_on(tmp_path, f"\1\2{stored}\3\4", value) == expected
