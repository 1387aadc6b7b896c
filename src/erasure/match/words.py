"""Whether a value's letters stand as words of their own, in one record."""

from __future__ import annotations

import re

from ..model.values import EMAIL, ID
from .candidates import BINARY, WORD, Candidate, words_in
from .letters import ACCENTS, is_unspaced
from .spellings import DOUBTFUL

LONG_ENOUGH, TOO_FEW = 12, 8  # so many letters never line up by chance, and fewer than these often do
RECORD_END = r"\x1e|[}\])]\s*,?\s*[{\[(]\s*[\"'\w]|[}\])]\s*,?\s*[{\[(]\s*\Z"  # as in "},{" or "),("
ODD_CASE = r"[A-Z]{2}[a-z]|[a-z][A-Z](?![a-z])"  # as in ANn
BASE64_RUN = r"[A-Za-z\d+/]{40}"
COUNTRY_DOMAIN = r"\.(?!gz|db|md|xz|py|js)[a-z]{2}(?![\w-])"  # as in example.com.br, and no file's ending
KEY_PREFIX = r"(?i:(?<![a-z])(?:user|e?mail|to|from|id|memory|memorie|profile|session|cache)s?)[._-]"
SOFT_BREAK = r"\t+|\r?\n[ \t]"  # markup, or a folded line: either may stand inside a word


def crosses_binary(found: Candidate) -> bool:
    has_field_end = "\x1f" in found.stored.replace("\x1e\x1f", "")
    return found.holds(BINARY) or found.holds(r"\W{400}") or (has_field_end and not found.has_edges)


def lacks_its_accents(found: Candidate) -> bool:
    stored, own = (sum(map(text.count, ACCENTS)) for text in (found.typed, found.form.typed))
    return found.form.spelling.needs_accents and stored < own


def is_chance(found: Candidate) -> bool:
    """A few letters turn up in any noise, and in base64."""
    if found.in_noise:
        return True
    if len(found.form.skeleton) >= TOO_FEW or found.is_number:
        return False
    around = found.before[-40:] + found.stored + found.after[:40]
    is_encoded = bool(re.search(BASE64_RUN, around))
    is_odd = found.holds(ODD_CASE) and found.stored != found.form.text
    is_weak = is_odd or (not found.is_as_given and (is_encoded or len(found.form.skeleton) < 6))
    return is_weak and (is_encoded or bool(re.search(BINARY, around)))


def ends_inside_a_letter(found: Candidate) -> bool:
    """Plain text has a Korean syllable, or a voiced kana, in pieces."""
    return found.precedes("[\u1160-\u11ff\u3099\u309a]")


def is_the_very_string(found: Candidate) -> bool:
    return found.form.is_any_text and found.is_as_given


def spans_two_records(found: Candidate) -> bool:
    """Two rows of a table have separators around them, where a wrapped line has spaces."""
    in_two_rows = "\n" in found.gaps and found.follows(r'\w"?[,;\t|]"?') and found.precedes(r'"?[,;\t|]"?\w')
    return (in_two_rows or found.holds(RECORD_END)) and not is_in_pieces(found)


def is_in_pieces(found: Candidate) -> bool:
    """As a streamed reply is, with a record for each token."""
    pieces = len(re.findall(RECORD_END, found.stored))
    is_cut_in_a_word = pieces > 0 and len(words_in(found.stored)) > len(words_in(found.form.text))
    return is_cut_in_a_word and not (found.joined_before or found.joined_after or found.is_number)


def is_long_string(found: Candidate) -> bool:
    is_parted_alike = found.form.letters >= TOO_FEW and " " in found.form.text and has_own_word_breaks(found)
    is_long = found.form.letters >= LONG_ENOUGH or is_parted_alike
    return found.form.is_any_text and is_long and found.form.how not in DOUBTFUL


def is_in_a_longer_word(found: Candidate) -> bool:
    if not found.has_edges or (found.is_number and found.form.kind != ID):
        return False
    has_zeros = found.is_number and found.follows("0")  # which the rule on longer numbers allowed
    return (found.joined_before and not has_zeros) or found.joined_after


def is_another_mailbox(found: Candidate) -> bool:
    if found.form.kind != EMAIL or not found.has_edges or "@" not in found.stored:
        return False
    has_longer_mailbox = found.follows(r"[A-Za-z\d]\.") and not found.follows(KEY_PREFIX)
    return has_longer_mailbox or found.precedes(COUNTRY_DOMAIN)


def may_be_another_mailbox(found: Candidate) -> bool:
    """j_smith@ may be another person than smith@, and user_smith@ a key for the same."""
    if found.form.kind == ID and found.form.skeleton.isalpha() and not found.form.is_any_text:
        return found.has_edges and found.follows(r"(?<![A-Za-z\d])[A-Za-z][._-]")
    if found.form.kind != EMAIL or "@" not in found.stored:
        return False
    if found.has_edges and found.follows(r"[A-Za-z\d][_-]") and not found.follows(KEY_PREFIX):
        return True
    stored, own = (re.sub(SOFT_BREAK, "", text).lower() for text in (found.stored, found.form.text))
    return (
        " " not in stored
        and not re.search(r"[\r\n]", stored)
        and re.findall(WORD, stored) != re.findall(WORD, own)
    )


def word_lengths(text: str) -> list[int]:
    return list(map(len, words_in(re.sub("(?<=[a-z])(?=[A-Z])", " ", text))))


def has_own_word_breaks(found: Candidate) -> bool:
    own = word_lengths(found.form.text)
    return own in (word_lengths(found.stored), word_lengths(re.sub(SOFT_BREAK, "", found.stored)))


def are_other_words(found: Candidate) -> bool:
    """Few letters, parted elsewhere than the value is; or, without edges, run together inside others."""
    if found.is_number or found.form.letters >= LONG_ENOUGH or is_unspaced(found.stored) or found.is_as_given:
        return False
    if has_own_word_breaks(found) and word_lengths(found.form.text)[1:]:
        return False
    is_joined = found.joined_before or found.joined_after
    if len(words_in(found.stored)) > 1:
        return found.form.letters < TOO_FEW or is_joined
    return is_joined and found.form.letters < TOO_FEW


def is_run_together(found: Candidate) -> bool:
    """Tom Berg as tomberg, which may also be a word of its own."""
    if found.is_number or is_unspaced(found.stored) or found.form.letters >= LONG_ENOUGH or found.is_as_given:
        return False
    if has_own_word_breaks(found):
        return False
    is_joined = found.joined_before or found.joined_after
    return is_joined or (len(found.form.skeleton) < TOO_FEW and not found.stored.istitle())


def is_only_a_piece(found: Candidate) -> bool:
    return found.form.how in DOUBTFUL


def stands_as_whole_words(found: Candidate) -> bool:
    return found.has_edges


def has_unknown_neighbours(found: Candidate) -> bool:
    return not found.has_edges
