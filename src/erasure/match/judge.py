"""The one judge of every candidate: the first rule that applies gives the answer.

"Somebody else" rejects that one candidate: the same text may also be proposed in another shape. Vectors
have no rules, as `vectors` compares their numbers.

To add a rule, write a function that says whether it applies to a `Candidate`, and give it a row in
`RULES` above the rows that it has to overrule. The tests run each row's example through the finders,
and fail unless that row decides it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ..model.values import INSIDE_WORD, PHONE_NUMBER
from .addresses import has_the_whole_address, is_another_house, is_another_street, is_in_another_town
from .candidates import (
    INDEXED_WORDS,
    NAME_IN_FIELDS,
    NEAR_NAME,
    PACKED_NUMBER,
    PART,
    STREET,
    TWO_PARTS,
    WHOLE_VALUE,
    Candidate,
    Form,
)
from .indexes import has_an_ending_in_the_index, is_in_a_longer_term, is_tied_together
from .integers import is_noise, is_surely_a_number, is_text_not_a_number
from .letters import ACCENTS
from .name_rules import (
    goes_on_as_another_name,
    has_another_half,
    has_grammar_attached,
    is_half_in_an_address,
    is_in_a_longer_name,
    is_keyed_as_one_name,
    is_longer_unspaced_name,
    is_no_initial,
    is_other_wording,
    may_span_two_names,
    spans_two_names,
)
from .numbers import (
    is_a_measure,
    is_a_regrouped_id,
    is_an_unnamed_integer,
    is_in_a_decimal,
    is_in_a_hash,
    is_in_a_longer_number,
    is_of_another_country,
    is_several_numbers,
)
from .parts import has_a_plus_tag, is_a_shorter_value, is_not_cut_prose, is_not_telling, is_wrapped_in_a_log
from .spellings import AS_GIVEN, BY_STREET, REACCENTED, RESPACED
from .words import (
    are_other_words,
    crosses_binary,
    ends_inside_a_letter,
    has_unknown_neighbours,
    is_another_mailbox,
    is_chance,
    is_in_a_longer_word,
    is_in_pieces,
    is_long_string,
    is_only_a_piece,
    is_run_together,
    is_the_very_string,
    lacks_its_accents,
    may_be_another_mailbox,
    spans_two_records,
    stands_as_whole_words,
)

THE_VALUE, SOMEBODY_ELSE, DOUBTED = "the value", "somebody else", "in doubt"


class Rule(NamedTuple):
    applies: Callable[[Candidate], bool]  # its name is the rule's
    answer: str
    reason: str  # reports show that of a doubt
    value: str  # an example, sought as a request has it. With * in front, as --value has it
    stored: str


# fmt: off
RULES: dict[str, tuple[Rule, ...]] = {
    WHOLE_VALUE: (
        # Letters that only happen to line up.
        Rule(crosses_binary, SOMEBODY_ELSE, "binary bytes stand between its letters",
             "Dora Velikan", "Do\3ra Velikan"),
        Rule(lacks_its_accents, SOMEBODY_ELSE, "only with the umlaut would it be the same name",
             "Michael Roth", "Michal Roth"),
        Rule(is_chance, SOMEBODY_ELSE, "a few letters among noise",
             "Ann Lee", "\1ANn Lee\2"),
        Rule(ends_inside_a_letter, SOMEBODY_ELSE, "its last letter goes on as another",
             "김민주", "김민준"),
        # Digits that belong to another number.
        Rule(is_in_a_decimal, SOMEBODY_ELSE, "a fraction, as of a vector or a second",
             "481516", "at 12:03:04.481516"),
        Rule(is_several_numbers, SOMEBODY_ELSE, "several numbers in a row",
             "200173", "POST /events 200 173ms"),
        Rule(is_of_another_country, SOMEBODY_ELSE, "another country code",
             "+44 20 7946 0958", "+33 20 7946 0958"),
        Rule(is_in_a_longer_number, SOMEBODY_ELSE, "a longer number",
             "+49 30 205557", "+49 30 2055578"),
        Rule(is_in_a_hash, SOMEBODY_ELSE, "digits of a hash or a UUID",
             "481516", "0b9f6c1e-55a7-4f0e-9d3b-7a481516fa88"),
        Rule(is_a_measure, SOMEBODY_ELSE, "a size, a time or a counter",
             "481516", '{"total_tokens": 481516}'),
        Rule(is_an_unnamed_integer, DOUBTED, "the number is in a column that may not be for people",
             "481516", "ref=#481516"),
        Rule(is_the_very_string, THE_VALUE, "--value finds a string wherever it stands",
             "*user_41", "user_410"),
        # Words of two people.
        Rule(spans_two_records, SOMEBODY_ELSE, "its words are in two records",
             "Maria Lopez", "Carlos,Lopez\nMaria,Santos"),
        Rule(spans_two_names, SOMEBODY_ELSE, "its words are in two other names",
             "Maria Lopez", "Carlos Lopez, Maria Santos"),
        Rule(is_half_in_an_address, SOMEBODY_ELSE, "one of its words starts or ends an e-mail address",
             "James Smith", "Ida,Smith,james83@example.org"),
        Rule(goes_on_as_another_name, SOMEBODY_ELSE, "two of its words are in another name",
             "Mary Ann Smith", "Mary Ann Jones"),
        Rule(is_no_initial, SOMEBODY_ELSE, "only the surname is the same",
             "Dora Velikan", "to David Velikan"),
        Rule(is_long_string, THE_VALUE, "--value finds a long string in any spelling, wherever it stands",
             "*Ottilie Brandvold", "mailtoottiliebrandvoldnow"),
        # Where a word ends.
        Rule(has_grammar_attached, DOUBTED, "the name is there with a grammatical ending",
             "Jörg Krüger", "wegen Jörg Krügers Bestellung"),
        Rule(is_a_regrouped_id, DOUBTED, "the id is there with other punctuation, or behind a prefix",
             "481516", "account CUST481516"),
        Rule(is_in_a_longer_word, SOMEBODY_ELSE, "a longer word",
             "Anna Baptiste", "Hanna Baptiste"),
        Rule(is_longer_unspaced_name, SOMEBODY_ELSE, "a longer name",
             "王建", '{"name": "王建华"}'),
        Rule(is_another_mailbox, SOMEBODY_ELSE, "a longer e-mail address",
             "j.silva@example.com", "j.silva@example.com.br"),
        Rule(are_other_words, SOMEBODY_ELSE, "other words with the same letters",
             "Ann Lee", "a an nle e"),
        # Perhaps.
        Rule(is_only_a_piece, DOUBTED, "a part of the value is there, or a shorter or romanised name",
             "Dora Maria Velikan", "to Dora Velikan"),
        Rule(is_in_pieces, DOUBTED, "the value is there in pieces, one in each record",
             "Dora Velikan", "Dora\x1e\x1f Veli\x1e\x1fkan"),
        Rule(is_run_together, DOUBTED, "its letters are there as one word",
             "Tom Berg", "tomberg@example.org"),
        Rule(may_be_another_mailbox, DOUBTED, "the address is there with other punctuation or a prefix",
             "j.silva@example.com", "jsilva@example.com"),
        Rule(is_in_a_longer_name, DOUBTED, "the name is there as a part of a longer one",
             "Maria Lopez", "Maria Lopez-Ortega"),
        Rule(may_span_two_names, DOUBTED, "the name's words are there, perhaps in two other names",
             "Maria Lopez", "Ana Maria;Lopez"),
        # What is left.
        Rule(stands_as_whole_words, THE_VALUE, "whole words",
             "Dora Velikan", "Velikan, Dora"),
        Rule(has_unknown_neighbours, THE_VALUE, "a neighbour may be a length byte, or another field",
             "Anna Baptiste", "\x8channa baptiste\0"),
    ),
    NEAR_NAME: (
        Rule(is_other_wording, SOMEBODY_ELSE, "other words, or another name",
             "Daniel Roth", "to Daniela Roth"),
    ),
    NAME_IN_FIELDS: (
        Rule(is_keyed_as_one_name, THE_VALUE, "the fields are a first and a last name",
             "Dora Velikan", '{"first_name": "Dora", "id": 7, "last_name": "Velikan"}'),
        Rule(has_another_half, SOMEBODY_ELSE, "the record has another name",
             "James Jackson", '{"first": "James", "last": "Smith", "city": "Jackson"}'),
    ),
    STREET: (
        Rule(is_another_street, SOMEBODY_ELSE, "another street",
             "14 Larkspur Ridge, Dayton, OH 45402", "14 Larkspur Meadow, Dayton, OH 45402"),
        Rule(is_another_house, SOMEBODY_ELSE, "another house",
             "Ulmenweg 9, 50667 Köln", "Ulmenweg 8, 50667 Köln, floor 9"),
        Rule(is_in_another_town, SOMEBODY_ELSE, "another town",
             "Ulmenweg 9, 50667 Köln", "Ulmenweg 9, 10115 Berlin"),
        Rule(has_the_whole_address, THE_VALUE, "the record has the street, the number and the postcode",
             "14 Larkspur Lane, Dayton, OH 45402", '{"zip": "45402", "street": "14 Larkspur Ln"}'),
    ),
    PART: (
        Rule(has_a_plus_tag, DOUBTED, "the address is there with a tag",
             "dora.velikan@example.org", "dora.velikan+shop@example.org"),
        Rule(is_not_telling, SOMEBODY_ELSE, "others have that part too",
             "stephanie83@example.net", '{"first": "Stephanie"}'),
        Rule(is_a_shorter_value, SOMEBODY_ELSE, "a shorter value, which nothing has cut",
             "Daniel Peterson", '{"name": "Daniel Peters"}'),
    ),
    TWO_PARTS: (
        Rule(is_wrapped_in_a_log, THE_VALUE, "a wrapped line, whose prefix is repeated",
             "Dora Velikan", "10:00:01 INFO met Dora\n10:00:02 INFO Velikan there"),
        Rule(is_not_cut_prose, SOMEBODY_ELSE, "short fields of two records",
             "Maria Lopez", '{"first": "Maria"}\n{"last": "Lopez", "first": "Carlos"}'),
    ),
    PACKED_NUMBER: (
        Rule(is_text_not_a_number, SOMEBODY_ELSE, "text is never read as a number",
             "+34 943 009 081", "\0Hofgasse 89-58 in Linz"),
        Rule(is_surely_a_number, THE_VALUE, "many bytes, or four behind the tag of a number",
             "482139771", "\0J{\xde\xbc\x1c"),
        Rule(is_noise, SOMEBODY_ELSE, "four bytes among noise",
             "482139771", "{\xde\xbc\x1c" + bytes(range(200, 240)).decode("latin-1")),
    ),
    INDEXED_WORDS: (
        Rule(has_an_ending_in_the_index, DOUBTED, "a word index has the name with a grammatical ending",
             "Jörg Krüger", "Jörg Krügers"),
        Rule(is_in_a_longer_term, SOMEBODY_ELSE, "a longer word",
             "Anna Baptiste", "Hanna Baptiste"),
        Rule(is_tied_together, THE_VALUE, "one row of the index has its words",
             "Anna Baptiste", "Anna Baptiste"),
    ),
}
# fmt: on

# Where no rule applies, there is doubt.
DOUBTS = {
    WHOLE_VALUE: "something is there that may be the value",
    NEAR_NAME: "the name is there with a middle name, or with grammatical endings",
    NAME_IN_FIELDS: "the words of the name are fields of one record",
    STREET: "the street and number are there, without the rest of the address",
    PART: "a telling part of the value is there, cut off or partly overwritten",
    TWO_PARTS: "two parts that add up to the value are in neighbouring fields",
    PACKED_NUMBER: "four or five bytes could be the number, or chance",
    INDEXED_WORDS: "a word index has its words, perhaps from several people",
}


class Match(NamedTuple):
    """How a needle was seen."""

    doubtful: bool = False
    note: str = AS_GIVEN  # the kind of spelling, or the reason for doubt


EXACT = Match()


def rule_for(found: Candidate) -> Rule | None:
    return next((rule for rule in RULES[found.shape] if rule.applies(found)), None)


def judge(found: Candidate) -> Match | None:
    """None for somebody else."""
    rule = rule_for(found)
    if not rule or rule.answer == DOUBTED:
        return Match(True, rule.reason if rule else DOUBTS[found.shape])
    return Match(False, spelling_of(found)) if rule.answer == THE_VALUE else None


def spelling_of(found: Candidate) -> str:
    """How the value differs there from the value as given."""
    is_joined = found.joined_after or (found.joined_before and not found.follows("0"))
    if found.shape in (WHOLE_VALUE, INDEXED_WORDS) and is_joined and found.form.kind != PHONE_NUMBER:
        return INSIDE_WORD
    if found.shape == STREET:
        return BY_STREET
    if found.shape in (PACKED_NUMBER, INDEXED_WORDS):
        return AS_GIVEN
    if found.form.how != AS_GIVEN or found.typed == found.form.typed:
        return found.form.how
    is_same_but_accents = found.typed.translate(None, ACCENTS) == found.form.typed.translate(None, ACCENTS)
    return REACCENTED if is_same_but_accents else RESPACED


class Found(dict[int, Match]):
    """The best match of each needle."""

    def __init__(self, only_probing: bool = False) -> None:
        """When `only_probing`, it notes where there is anything to judge, and no more."""
        self.only_probing = only_probing
        self.leads: list[tuple[int, int]] = []  # how many ends of pages stand before and after each
        self.has_other_leads = False  # whose place is not known
        self.exact: set[int] = set()
        self.judged: set[int] = set()  # the needles that had a candidate, whatever the answer

    def add(self, needle: int, match: Match | None) -> None:
        if match:
            known = self.get(needle, match)
            self[needle] = min(
                match, known, key=lambda one: (one.doubtful, one.note == INSIDE_WORD, one.note)
            )
        if match == EXACT:
            self.exact.add(needle)

    def is_inside_a_word(self, form: Form) -> bool:
        return self.get(form.needle) == Match(False, INSIDE_WORD)

    def judge(self, found: Candidate) -> None:
        self.has_other_leads = True
        if found.shape in (WHOLE_VALUE, STREET):
            self.judged.add(found.form.needle)
        if found.form.needle not in self.exact:
            self.add(found.form.needle, judge(found))
