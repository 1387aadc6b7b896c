"""Tell a name from other people's: the rules that the judge applies to names."""

from __future__ import annotations

import re

from .candidates import WORD, Candidate, is_field, key_before, words_in
from .letters import is_unspaced, letters_in, script_of
from .names import is_inflected, stem_of
from .sieve import compiled
from .spellings import NO_SECOND_SURNAME, REORDERED, SHORTER_NAMES, WITH_INITIAL, name_words

LINKING_WORDS = ("de", "del", "la", "van", "von", "der", "den", "da", "do", "dos", "di", "y", "bin", "al")
OTHER_FIRST_NAME = "[aeinos]?"  # Daniel and Daniela, Mario and Maria
PREFIXES = "وبلفكובלהמשכ"  # Arabic and Hebrew join "and", "to" and the like to a name
PARTICLES = (
    "的说是在和与及了呢吗啊吧好来去到君様氏殿씨님은는이가을를의에와과도"  # after a name, and no part of one
)
NO_NAME = (  # a capitalised word that often stands before one
    r"(?i:dr|mr|mrs|ms|miss|prof|herr|frau|dear|hi|hello|thanks|customer|client|patient|user|name|contact"
    r"|kund(?:e|in)|\w{4,}(?:ed|ing))"
)
NAME_PART_KEY = (  # first_name or Apellido, and not last_login
    r"(?i)(?:(?:first|given|last|family)(?:[ _-]?names?)?|(?:fore|vor|sur|nach|[fl])[ _-]?names?"
    r"|prenom|\bnom|nombre|apellidos?|(?:co|sobre)?g?nome|imie|nazwisko|имя|фамилия)(?=[ _]?\d*\Z)"
)
NAME_KEY = rf"{NAME_PART_KEY}|name\Z"
RECORD_KEY = r"""([\w .-]+)["']? ?[:=]"""


def is_capitalised(word: str) -> bool:
    return word[:1].isupper() and not re.fullmatch(NO_NAME, word)


def other_names_beside(found: Candidate) -> int:
    """On how many sides a capitalised word goes on, as in "Carlos Lopez, Maria Santos"."""
    left = compiled(rf"({WORD}),? \Z").search(found.before[-32:])
    right = compiled(rf",? ({WORD})").match(found.after)
    return sum(is_capitalised(word[1]) for word in (left, right) if word)


def has_another_name_word(found: Candidate) -> bool:
    """Any word has a capital at the start of a sentence, so there it counts only in a field of its own."""
    left, right = compiled(rf"({WORD}) \Z").search(found.before), compiled(rf" ({WORD})").match(found.after)
    if right and is_capitalised(right[1]):
        return True
    if not (left and is_capitalised(left[1])):
        return False
    start = found.before[: left.start()]
    return bool(re.search(r"[\w,] \Z", start)) or is_field(start, found.after)


def is_parted(found: Candidate) -> bool:
    """Whether something stands in it that may also stand between two names."""
    return found.is_name and bool(re.search(r"[\n\t\x1f,;|/&\"]|[.!?] ", found.gaps))


def spans_two_names(found: Candidate) -> bool:
    if not is_parted(found):
        return False
    is_turned, is_wrapped = found.form.how == REORDERED, not found.gaps.strip("\r\n >#│~")
    if other_names_beside(found) == 2 and (is_turned or not is_wrapped):
        return True
    return is_turned and bool(re.search(r"[.!?] ", found.gaps))


def may_span_two_names(found: Candidate) -> bool:
    is_turned = found.is_name and found.form.how == REORDERED
    if (is_turned or is_parted(found)) and other_names_beside(found) == 2:
        return True
    in_two_fields = found.is_name and bool(re.search(r'[\x1f"]|[,;|](?! )', found.gaps))
    return in_two_fields and other_names_beside(found) == 1


def is_half_in_an_address(found: Candidate) -> bool:
    """As the surname and the mailbox of another person are, in "Smith,james83@example.org"."""
    return is_parted(found) and (found.precedes(r"[\w.+-]*@\w") or found.follows(r"\w@[\w.-]*|\w[._]"))


def goes_on_as_another_name(found: Candidate) -> bool:
    """Two words of a longer name, which here have another word with them, or are only a first name."""
    if found.form.how not in SHORTER_NAMES:
        return False
    if " " not in found.stored:  # in a mailbox or a login
        return (
            found.form.how == NO_SECOND_SURNAME
            or found.precedes(r"[._-][a-z]+\d*@")
            or found.follows("[a-z][._-]")
        )
    is_parted_otherwise = is_parted(found) and "," not in found.gaps
    return is_parted_otherwise or has_another_name_word(found) or is_part_key(found.before)


def is_no_initial(found: Candidate) -> bool:
    """The letter before the surname is the end of a word, a mailbox's start, or a middle initial."""
    if found.form.how != WITH_INITIAL:
        return False
    is_initial = found.stored[0].isupper() and found.holds(r"\A.\. ?\w") and not found.follows(r"\w|\b\w\. ?")
    return not is_initial or has_another_name_word(found)


def is_part_key(before: str) -> bool:
    return bool(compiled(NAME_PART_KEY).search(key_before(before)))


def is_in_a_longer_name(found: Candidate) -> bool:
    """Joined by a hyphen that the name does not use, or in a field for names that has another word."""
    if not found.is_name or "-" in found.gaps or "_" in found.gaps:
        return False
    if found.follows(r"[^\W\d_]-") or found.precedes(r"-[^\W\d_a-z]"):
        return True
    left = compiled(rf"(?:{WORD} )?\Z").search(found.before[-32:])
    start = found.before[: len(found.before) - len(left[0])] if left else found.before
    return other_names_beside(found) > 0 and bool(compiled(NAME_KEY).search(key_before(start)))


def has_grammar_attached(found: Candidate) -> bool:
    """In a field of its own, John Williams is not a form of John William."""
    if not found.is_name or found.is_number or re.search("[._-]", found.gaps):
        return False
    if found.joined_before:
        return not found.joined_after and found.follows(f"(?<!\\w)[{PREFIXES}]{{1,2}}")
    ending = compiled(WORD).match(found.after)
    if not (found.joined_after and ending) or is_field(found.before, found.after[ending.end() :]):
        return False
    last = words_in(found.stored)[-1]
    goes_on = found.has_edges or found.precedes(WORD + "[ .,]")  # or else those letters are the next field
    return goes_on and is_inflected(last + ending[0], last)


def is_longer_unspaced_name(found: Candidate) -> bool:
    """Where a field or a space ends it, one more letter makes another name: 王建 and 王建华."""
    if not (found.is_name and found.has_edges and is_unspaced(found.stored)):
        return False
    script, extra, rest = script_of(found.stored[-1]), found.after[:1], found.after[1:]
    if " " in found.stored and script_of(found.before[-1:]) == script_of(found.stored[0]):
        return is_field(found.before[:-1], found.after) or found.follows(r"[\w,] \w")
    if (
        script_of(extra) != script
        or extra in PARTICLES
        or is_unspaced(rest)
        or is_unspaced(found.before[-1:])
    ):
        return False
    return is_field(found.before, rest) or found.follows(r"[A-Za-z,:] ")


def name_parts_in(found: Candidate) -> tuple[tuple[str, str], tuple[str, str], list[str]]:
    """(stored, sought) for the first and the last name, and the words between them."""
    sought, stored = name_words(found.form.text), found.stored.replace(",", " ").split()
    if not letters_in(stored[0]).startswith(letters_in(stem_of(sought[0]))):
        stored.reverse()
    return (stored[0], sought[0]), (stored[-1], sought[-1]), stored[1:-1]


def is_same_word(stored: str, sought: str) -> bool:
    return letters_in(stored) == letters_in(sought)


def is_same_middle_name(stored: str, own: bytes) -> bool:
    """It may be inflected, or be an initial in the value."""
    return letters_in(stored).startswith(letters_in(stem_of(own.decode())))


def has_other_words_between(found: Candidate, between: list[str]) -> bool:
    """A word of prose, or another middle name than the value has. A field of its own is no prose."""
    words = [word for word in between if len(word.strip(".")) > 1]
    names = [word for word in words if word not in LINKING_WORDS]
    is_prose = any(word.islower() != found.stored.islower() for word in names)
    if is_prose or ((names[1:] or (names and found.stored.islower())) and not found.is_whole_field):
        return True
    own = [word for word in name_words(found.form.text)[1:-1] if not names or word not in LINKING_WORDS]
    if not words or set(own) <= set(LINKING_WORDS):
        return False
    return not any(is_same_middle_name((names or words)[0], letters_in(word)) for word in own)


def is_other_wording(found: Candidate) -> bool:
    """Neither the same words with a middle name, nor their grammatical forms."""
    first, last, between = name_parts_in(found)
    if has_other_words_between(found, between):
        return True
    if found.joined_before or not all(is_same_word(*pair) or is_inflected(*pair) for pair in (first, last)):
        return True
    if is_same_word(*first):
        return not between if is_same_word(*last) else found.is_whole_field
    ending = first[0].lower().removeprefix(stem_of(first[1]))
    return is_same_word(*last) and first[0].isascii() and bool(re.fullmatch(OTHER_FIRST_NAME, ending))


def half_keys(found: Candidate) -> tuple[str, str]:
    """The names of the two fields."""
    last_field = compiled(r"[^\0-\x1f\"=:]*\Z").search(found.stored)
    return key_before(found.before), key_before(found.stored[: last_field.start()] if last_field else "")


def is_keyed_as_one_name(found: Candidate) -> bool:
    """The keys are those of a first and a last name, and of the same person: not agent_first and last."""
    (one, other), pattern = half_keys(found), compiled(NAME_KEY)
    are_for_names = pattern.search(one) and pattern.search(other)
    return bool(are_for_names) and one != other and pattern.sub("", one) == pattern.sub("", other)


def has_another_half(found: Candidate) -> bool:
    """One of the two fields is for no name, while the record has a field for each half of one."""
    halves, is_for_a_part = half_keys(found), compiled(NAME_PART_KEY).search
    keys = compiled(RECORD_KEY).findall(found.before + found.stored + found.after)
    is_one_for_no_name = not all(map(compiled(NAME_KEY).search, halves))
    return (
        is_one_for_no_name and any(map(is_for_a_part, halves)) and len(set(filter(is_for_a_part, keys))) > 1
    )
