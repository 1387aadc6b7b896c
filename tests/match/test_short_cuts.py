"""Each quick way to search gives what the plain, slow way gives."""

import base64
import json
import random
import re

import pytest
from support import MAIL, NAME, binary, prose, verdict_on

import erasure_selfcheck as es


@pytest.fixture(params=[None, pytest.param("numpy", marks=pytest.mark.libraries)])
def numpy(request):
    return request.param and pytest.importorskip(request.param)


def letters(rng, count):
    return bytes(rng.choices(b"abc\0", k=count))


@pytest.mark.parametrize("seed", range(20))
def test_a_sieve_finds_each_occurrence_once(numpy, seed):
    rng = random.Random(seed)
    shortest, data = rng.randint(1, 24), letters(rng, rng.choice([0, 7, 300, 6000]))
    anchors = {letters(rng, shortest + rng.randrange(12)) for _ in range(100)}
    data = b"".join([rng.choice(sorted(anchors)), data, *rng.choices(sorted(anchors), k=20)])
    plain = [(one, at) for one in anchors for at in range(len(data)) if data.startswith(one, at)]
    assert sorted(hit for sieve in es.Sieve.by_length(anchors, numpy) for hit in sieve.find(data)) == sorted(
        plain
    )


@pytest.mark.parametrize("size", [0, 63, 4097, 4160, 9000])
@pytest.mark.parametrize("shortest", [1, 2, 16, 40])
def test_runs_of_an_alphabet(numpy, size, shortest):
    data = bytes(random.Random(size).choices(b"ab ", [10, 10, 1], k=size))
    assert es.Runs(b"ab", shortest, numpy).cut(data) == re.findall(b"[ab]{%d,}" % shortest, data)


def test_the_way_back_from_a_skeleton(numpy):
    plain = prose(random.Random(0), 9000).replace("a", ", A").encode()
    skeleton = es.Folded(plain, es.SKELETON_FOLD, numpy)
    assert skeleton.text == es.skeleton_of(plain)
    for at in range(0, len(skeleton.text) - 9, 7):
        stretch = plain[slice(*skeleton.span(at, 9))]
        assert es.skeleton_of(stretch) == skeleton.text[at : at + 9] and stretch.strip(b" ,") == stretch


@pytest.mark.libraries
@pytest.mark.parametrize("seed", range(20))
def test_numpy_keeps_the_same_text_and_gives_the_same_letters(seed):
    rng, numpy = random.Random(seed), pytest.importorskip("numpy")
    makers = [
        rng.randbytes,
        bytes,
        lambda size: prose(rng, size).encode(),
        lambda _: NAME.encode("utf-16-le"),
    ]
    data = b"".join(rng.choice(makers)(rng.randrange(300)) for _ in range(150))
    coded = rng.choice([b"", bytes(range(128, 250))])
    assert es.Prefilter(6, coded, numpy).of(data) == es.Prefilter(6, coded, None).of(data)
    assert es.plain_of(data, numpy) == es.plain_of(data)


@pytest.mark.libraries
@pytest.mark.parametrize("seed", range(20))
def test_numpy_undoes_the_same_escapes(seed):
    rng, numpy = random.Random(seed), pytest.importorskip("numpy")
    text = " ".join(rng.choices(['"', "\n", "a\\b", "é", "😀", "%41", "&amp;", "=3D", "<b>", "word"], k=3000))
    for _ in range(rng.randint(1, 3)):
        text = json.dumps(text)
    whole = [
        {extent: view for view, extent in es.views_of(text.encode(), 99, numpy=one)} for one in (None, numpy)
    ]
    assert whole[0][es.WHOLE_TEXT] == whole[1][es.WHOLE_TEXT]


@pytest.mark.parametrize("before", ["", "a", "ab", "abc", "abcd"])
@pytest.mark.parametrize("size", [3000, 3001, 3002])
def test_an_attachment_whatever_stands_before_it(tmp_path, before, size):
    filler = binary(random.Random(0), size)
    attachment = base64.b64encode(filler[:2000] + f"\0{MAIL}\0".encode() + filler[2000:]).decode()
    stored = json.dumps({"id": "0" * 25 + before, "file": before + attachment})
    assert verdict_on(tmp_path, stored, MAIL) == "PRESENT"


@pytest.mark.parametrize("spaces", range(3))
def test_base64_that_clings_to_an_attachment(tmp_path, spaces):
    own = base64.b64encode(f"{MAIL}{' ' * spaces}".encode()).decode().rstrip("=")
    stored = json.dumps([own + base64.b64encode(binary(random.Random(0), 3001)).decode()])
    assert verdict_on(tmp_path, stored, MAIL) == "PRESENT"


@pytest.mark.parametrize("cut", range(4))
@pytest.mark.parametrize("overlaid", range(4))
def test_base64_that_other_base64_has_partly_overwritten(tmp_path, cut, overlaid):
    filler = binary(random.Random(0), 3001)
    old, new = base64.b64encode(filler[:2000] + f"\0{MAIL}\0".encode() + filler), base64.b64encode(filler)
    assert verdict_on(tmp_path, b"\0" + old[cut:4000] + new[overlaid:] + b'"', MAIL) == "PRESENT"


def test_a_latin_name_has_no_anchor_that_fits_any_text():
    assert es.WIDE_FOLD not in es.Matcher(["Michał Lis"]).in_encodings.sieves
