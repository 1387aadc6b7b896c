"""The words of a deleted row in LanceDB's full-text index."""

import datetime
import gzip
import random
import shutil
import struct
import tarfile

import pytest
from support import MAIL, prose, read, tarred, verdict, verdict_on

import erasure_selfcheck as es

pytestmark = [pytest.mark.libraries, pytest.mark.filterwarnings("ignore")]

ERASED = ["Marisol Quenneville", "Zoë Müllers", MAIL, "recovering quickly", "+49 30 2055 5785"]
WORD_LISTS = [f"{n:x}a{n % 7} {chr(0x430 + n % 32)}{n}" for n in range(600)]


def indexed(folder, **options):
    """Only the index is kept. Tobiah and Petrakis are in hundreds of rows, and in one of them together."""
    rng = random.Random(0)
    texts = [f"{prose(rng, 30)} {rng.choice(['Tobiah', 'Petrakis', 'Dara'])} {words}" for words in WORD_LISTS]
    texts[200] += " Tobiah Petrakis"
    db = pytest.importorskip("lancedb").connect(folder / "db")
    table = db.create_table("t", [{"id": n, "text": text} for n, text in enumerate(texts)])
    table.add([{"id": -1, "text": "; ".join(ERASED)}])
    table.create_fts_index("text", **options)
    table.delete("id = -1")
    table.optimize(cleanup_older_than=datetime.timedelta(0))
    return shutil.copytree(folder / "db/t.lance/_indices", folder / "_indices")


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    return indexed(tmp_path_factory.mktemp("lance"))


def found(folder, values, **how):
    return {values[needle] for needle, place in read(folder, *values, **how).hits if place.kind == "index"}


@pytest.mark.september
@pytest.mark.parametrize("libraries", [True, False])
def test_the_words_of_a_deleted_row_are_found(index, libraries):
    assert found(index, [*ERASED, "Marisol Petrakis", "Marisol Quenqeville"], libraries=libraries) == {
        *ERASED
    }


def test_every_word_is_looked_up(index):
    assert found(index, WORD_LISTS) == set(WORD_LISTS)


def test_words_count_only_in_one_row(index):
    assert verdict(index, "Tobiah Petrakis") == "PRESENT"
    assert {verdict(index, name) for name in ("Dara Quenneville", "Marisol Okonkwo")} == {"absent"}
    assert verdict(index, "Will Petrakis") == "inconclusive"  # a stop word


def test_the_rows_of_common_words(index):
    (path,) = index.glob("*/*tokens.lance")
    _, rows = es.index_of(pytest.importorskip("lance"), es.partners_of(str(path)))
    (fst,) = pytest.importorskip("lance.file").LanceFileReader(str(path)).read_all().to_table()[0].to_pylist()
    named = [rows(es.fst_value(fst, name)) for name in (b"tobiah", b"petraki", b"dara")]
    assert min(map(len, named)) > 128 and set().union(*named) == set(range(600))
    assert sum(map(len, named)) in (601, 602)


@pytest.mark.parametrize(
    "options", [{"language": "German"}, {"base_tokenizer": "ngram"}, {"with_position": True}]
)
def test_other_tokenizers(tmp_path, options):
    index = indexed(tmp_path, **options)
    assert found(index, [*ERASED, "Marisol Okonkwo"]) == {*ERASED}


@pytest.mark.september
def test_without_its_other_files_or_pylance_it_is_never_absent(tmp_path, index):
    path = next(index.glob("*/*tokens.lance"))
    backup = gzip.compress(tarred(path.read_bytes(), path.name))
    assert verdict_on(tmp_path, backup, ERASED[0], libraries=False) == "PRESENT"
    assert verdict(tmp_path, "Marisol Okonkwo") == "inconclusive"
    assert verdict(index, "Marisol Okonkwo", libraries=False) == "inconclusive"
    assert verdict_on(tmp_path, path.read_bytes(), "Marisol Okonkwo", path.name) == "inconclusive"


@pytest.mark.parametrize("backwards", [False, True])
def test_in_a_backup_whatever_the_order_of_its_files(tmp_path, index, backwards):
    with tarfile.open(tmp_path / "backup.tgz", "w:gz") as archive:
        archive.add(index, "t.lance", recursive=False)
        for path in sorted(index.rglob("*"), reverse=backwards):
            archive.add(path, f"t.lance/_indices/{path.relative_to(index)}", recursive=False)
    assert [verdict(tmp_path, name) for name in (ERASED[0], "Dara Quenneville")] == ["PRESENT", "absent"]


def test_rows_of_the_older_layout_are_whole_numbers():
    assert list(es.posted_rows([struct.pack("<f3I", 1.5, 7, 9, 600)], 3, False)) == [7, 9, 600]


@pytest.mark.parametrize("fault", ["an old pylance", "another block size", "another codec", "another end"])
def test_an_index_that_is_not_understood_is_never_absent(tmp_path, monkeypatch, index, fault):
    copy = shutil.copytree(index, tmp_path / "_indices")
    if fault == "an old pylance":
        monkeypatch.delattr(pytest.importorskip("lance"), "tokenize")
    elif fault == "another block size":
        monkeypatch.setattr(es, "POSTING_BLOCK", 256)
    elif fault == "another codec":
        (path,) = copy.glob("*/*invert.lance")
        path.write_bytes(path.read_bytes().replace(b"varint_delta_v1", b"varint_delta_v9"))
    else:
        (path,) = copy.glob("*/*tokens.lance")
        with path.open("rb") as file:
            fst = es.fst_in(file)
        path.write_bytes(path.read_bytes().replace(fst, fst[:-12] + bytes(12)))
    assert verdict(copy, "Marisol Okonkwo") == "inconclusive"


def test_a_users_own_file_that_is_named_like_a_part_of_an_index(tmp_path):
    table, library = pytest.importorskip("pyarrow").table({"to": [MAIL]}), pytest.importorskip("lance.file")
    with library.LanceFileWriter(str(tmp_path / "metadata.lance"), table.schema) as writer:
        writer.write_batch(table)
    assert verdict(tmp_path, MAIL) == "PRESENT"
