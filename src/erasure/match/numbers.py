"""Phone numbers and ids: tell them from the many other numbers in a store."""

from __future__ import annotations

import re

from ..model.values import EMAIL, ID
from .candidates import BINARY, Candidate, key_before
from .sieve import compiled
from .spellings import RENUMBERED

SHORT_NUMBER = 8  # digits; so few are also a size, a time or a counter
PERSON_KEY = "(?i)user|customer|client|member|account|contact|person|owner|subject|phone|author|sender|uid"
PEOPLE = "user|account|customer|member|person|patient|employee|student|subscriber|contact|author"
# user_id, customerId or "Member ID": under these a short id such as 42 counts.
ID_COLUMN = rf"(?i:(?:{PEOPLE})[ _-]?id)"
MEASURE_WORD = (
    r"(?i)\w*size|bytes|length|count|tokens|total|amount|price|duration|elapsed|latency|offset|seq|\w*time"
    "|timestamp|version|ms|us|ns|pid|port|line|row|pos|start|end"
)
KEY_WORD = "[A-Z]?[a-z]+|[A-Z]+"  # in total_tokens or totalTokens
IN_THOUSANDS = r"\A\d{1,3}(?:[ ,.-]\d{3})+\Z"  # 481 516
WHOLE_PART = r"(?<![\w.])\d{1,3}\.\d*"  # the start of 0.2079460958
INTEGER_SIGN = "#"  # a parsed record writes an integer as key=#481516


def without_lead(found: Candidate) -> str:
    """What stands before a national number, without the country code and zero that belong to it."""
    before = found.before[-24:]
    if not found.form.spelling.lead:
        return before
    rest = compiled(rf"(?:{found.form.spelling.lead})?[ ().-]*0?[ ()]*\Z").sub("", before, 1)
    return rest if rest == before or before[len(rest)].isdigit() else rest + " "


def is_own_wording(found: Candidate) -> bool:
    return found.typed == found.form.typed and found.form.how != RENUMBERED and not found.form.spelling.lead


def is_in_a_decimal(found: Candidate) -> bool:
    is_unbroken = found.stored.isdigit()
    if not found.is_number or (is_own_wording(found) and not is_unbroken):
        return False
    is_dotted_phone = found.follows(r"\+\d{1,3}\.") or (found.holds(r"\..*\.") and found.follows(r"\d\."))
    if found.follows(WHOLE_PART) or (is_unbroken and found.follows(r"\d{9}\.")):
        return not is_dotted_phone
    if found.follows(r":\d\d:\d\d,") and found.holds(r"\A\d{3} "):  # milliseconds, and what comes next
        return True
    return found.holds(r"\A\d+\.\d+\Z") or (is_unbroken and found.precedes(r"\.0*[1-9]"))


def is_several_numbers(found: Candidate) -> bool:
    """A list or a row has other separators than a phone number, and a short id has none."""
    if found.form.kind not in (ID, EMAIL) and not found.is_number:
        return False
    if not found.is_number:
        same_digits = re.findall(r"\d+", found.stored) == re.findall(r"\d+", found.form.text)
        return bool(re.search(r"[\x1f,;|]", found.gaps)) if same_digits else found.form.letters < 12
    if len(found.form.skeleton) < SHORT_NUMBER and not found.stored.isdigit() and not is_own_wording(found):
        goes_on = found.precedes(r"\w|[ .-]\d") or found.follows(r"\d[ .-]")
        return goes_on or not found.holds(IN_THOUSANDS) or "," in found.gaps
    return bool(re.search(r'[\x1e\x1f,;:"]', found.gaps))


def is_of_another_country(found: Candidate) -> bool:
    return bool(found.form.spelling.lead and re.search(r"\+\d{1,3}\Z", without_lead(found).rstrip()))


def is_in_a_longer_number(found: Candidate) -> bool:
    if not found.is_number or (
        found.form.is_any_text and is_own_wording(found) and not found.stored.isdigit()
    ):
        return False
    if not without_lead(found).rstrip("0")[-1:].isdigit() and not found.after[:1].isdigit():
        return False
    # In a binary record or a column of strings, the next field follows without a gap.
    around = found.before[-40:] + found.stored + found.after[:40]
    may_touch = not found.has_edges and compiled(rf"{BINARY}|[\d+]{{32}}").search(around)
    return not (may_touch and (is_own_wording(found) or not found.stored.isdigit() or found.follows(r"\+")))


def is_in_a_hash(found: Candidate) -> bool:
    """Or in a UUID, or in base64."""
    if not found.is_number or (found.form.is_any_text and found.is_as_given):
        return False
    left, right = re.split(r"[^\w-]", found.before)[-1], re.split(r"[^\w-]", found.after)[0]
    token = left + found.stored + right
    if re.search(r"(?i)[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}", token) and not re.search("[g-z_]", token):
        return True
    touches = left[-1:].isalpha() or right[:1].isalpha()
    is_random = re.fullmatch(r"(?i)[\da-f]{12,}", token) or len(re.findall(r"\d+", token)) > 3
    return found.has_edges and touches and found.stored.isdigit() and bool(is_random)


def is_short_number(found: Candidate) -> bool:
    return found.is_number and len(found.form.skeleton) <= SHORT_NUMBER


def is_a_measure(found: Candidate) -> bool:
    if not is_short_number(found) or (found.form.is_any_text and not found.follows("=" + INTEGER_SIGN)):
        return False
    key = key_before(found.before).split(" ")[-1]
    has_unit = found.precedes(r" ?(?:[mnu]?s|[kKMG]?i?B|bytes|tokens)\b")
    is_measure = any(map(compiled(MEASURE_WORD).fullmatch, compiled(KEY_WORD).findall(key)))
    return has_unit or (is_measure and not compiled(PERSON_KEY + r"|id\Z").search(key.replace("pid", "")))


def is_an_unnamed_integer(found: Candidate) -> bool:
    is_integer = is_short_number(found) and found.follows("=" + INTEGER_SIGN)
    return is_integer and not compiled(PERSON_KEY).search(key_before(found.before))


def is_a_regrouped_id(found: Candidate) -> bool:
    """CUST481516, 481 516 or "user": 41."""
    if found.form.kind != ID:
        return False
    if not found.is_number:
        is_keyed = ":" in found.form.text and not found.gaps.strip("\"' :=#")  # user_id: 42 in JSON
        return len(found.gaps) > 1 and found.form.letters < 12 and not is_keyed
    has_prefix = found.joined_before and not found.before[-1].isdigit() and not found.joined_after
    return has_prefix or (is_short_number(found) and not found.stored.isdigit() and not is_own_wording(found))
