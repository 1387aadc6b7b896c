"""A value in a code page or a wide encoding, where no view of the text as UTF-8 shows it."""

import random

import pytest
from support import database, verdict, verdict_on

NOISE = random.Random(0).randbytes(3000)


@pytest.mark.parametrize("around", [b" in a line of ordinary text ", NOISE], ids=["text", "noise"])
@pytest.mark.parametrize(
    "value, stored, codec",
    [
        ("Олена Дем'янюк", "Олена Дем\u2019янюк", "cp1251"),
        ("Дарья Ёлкина", "Дарья\r\n   Ёлкина", "cp1251"),
        ("Дарья Ёлкина", "Ёлкина, Дарья", "koi8-r"),
        ("Γιώργος Παππάς", "ΓΙΏΡΓΟΣ ΠΑΠΠΆΣ", "utf-16-le"),
        ("Łucja Großmann", "ŁUCJA GROSSMANN", "cp852"),
        ("Ali Işık Çelik", "ALİ IŞIK ÇELİK", "cp1254"),
        ("Nguyễn Thị Đào", "Nguyê\u0303n Thi\u0323 Đào", "cp1258"),
        ("山田太郎です", "山田太郎です", "cp932"),
        ("王伟芳", "王伟芳", "gbk"),
        ("\uff33ofia Ёлкина", "Sofia Ёлкина", "cp1251"),
        ("欧阳湜文华清明", "欧阳湜文华清明", "utf-16-le"),  # the third is a backslash and an n
    ],
)
def test_another_spelling(tmp_path, value, stored, codec, around):
    assert verdict_on(tmp_path, around + stored.encode(codec) + around, value) == "PRESENT"


def test_a_short_integer_beside_a_vector(tmp_path):
    with database(tmp_path / "m.db") as db:
        db.execute("CREATE TABLE t(number, vector)")
        db.executemany("INSERT INTO t VALUES (?, ?)", [(n, NOISE[:900]) for n in (7, 482139771, 8)])
        assert [verdict(tmp_path, value) for value in ("482139771", "482139772")] == ["PRESENT", "absent"]
        db.execute("DELETE FROM t WHERE rowid = 2")
    assert verdict(tmp_path, "482139772") == "absent"
