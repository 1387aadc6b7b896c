"""Letters and digits decide: find a value whatever stands between them."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, NamedTuple

from .letters import ACCENTS, CONTROLS, NO_LETTERS, plain_of, skeleton_of
from .sieve import Sieve, compiled
from .spellings import (
    AS_GIVEN,
    DOUBTFUL,
    REACCENTED,
    RENUMBERED,
    REORDERED,
    RESPACED,
    Spelling,
    spellings_for,
)

IS_LETTER = bytes(byte not in NO_LETTERS for byte in range(256))
GAP = rb"[^0-9A-Za-z\x80-\xff]"
LONG_ENOUGH, TOO_FEW = 12, 8  # so many letters never line up by chance, and fewer than these often do
BETWEEN_NAMES = rb"""\n|[.!?;] |["']"""  # the end of one name and the start of the next
ODD_CASE = rb"[A-Z]{2}[a-z]|[a-z][A-Z](?![a-z])"
CONTEXT = 40  # bytes on either side of a match that show what it stands in


class Match(NamedTuple):
    """How a needle was seen. The best sorts first."""

    doubtful: bool = False
    note: str = AS_GIVEN  # the kind of spelling, or the reason for doubt


EXACT = Match()


class Found(dict[int, Match]):
    """The best match of each needle."""

    def add(self, needle: int, match: Match | None) -> None:
        if match:
            self[needle] = min(match, self.get(needle, match))


def as_typed(plain: bytes) -> bytes:
    """Lines are wrapped at spaces, forms write them as +, and CSV and SQL double their quotes."""
    spaced = compiled(rb"[\s+]+").sub(b" ", plain.lower())
    return compiled(rb"""(["'])\1+""").sub(rb"\1", spaced).strip(NO_LETTERS[: -len(ACCENTS)])


def is_binary(plain: bytes) -> bool:
    return len(plain.translate(None, CONTROLS)) < len(plain)


def is_break(left: bytes, right: bytes) -> bool:
    """Whether a word may end between two bytes. Only ASCII letters show that it does not."""
    return not (left + right).isalpha() or not (left and right) or (left.islower() and right.isupper())


def word_lengths(bare: bytes) -> list[int]:
    return [len(word) for word in compiled(GAP + b"+|(?<=[a-z])(?=[A-Z])").split(bare) if word]


class WordForm:
    """One spelling of one value."""

    def __init__(self, needle: int, spelling: Spelling) -> None:
        self.needle, self.spelling = needle, spelling
        self.plain = plain_of(spelling.text.encode("utf-8", "surrogateescape"))
        self.skeleton = skeleton_of(self.plain)

    def judge(self, before: bytes, stored: bytes, after: bytes) -> Match | None:
        """`stored` has this form's letters. Is it the value, or do they only happen to line up?"""
        if b"\0" in stored and not compiled(rb"[ -~]{3}").search(stored):  # UTF-16 or UTF-32
            before, stored, after = (part.replace(b"\0", b"") for part in (before, stored, after))
        if is_binary(stored) or compiled(GAP + b"{400}").search(stored):
            return None
        typed, own, how = as_typed(stored), as_typed(self.plain), self.spelling.how
        accents = [len(text) - len(text.translate(None, ACCENTS)) for text in (typed, own)]
        if self.spelling.needs_accents and accents[0] < accents[1]:
            return None
        if self.skeleton.isdigit():
            is_own = how != RENUMBERED and not self.spelling.lead
            fits = self.is_number(before, stored, after, typed == own and is_own)
        else:
            fits = self.is_wording(before, stored, after, typed == own and how == AS_GIVEN)
        if how == AS_GIVEN and typed != own:
            how = REACCENTED if typed.translate(None, ACCENTS) == own.translate(None, ACCENTS) else RESPACED
        return Match(how in DOUBTFUL, how) if fits else None

    def is_wording(self, before: bytes, stored: bytes, after: bytes, as_given: bool) -> bool:
        """The shorter a spelling is, the more it has to look like words of its own."""
        bare, own = stored.translate(None, ACCENTS), self.plain.translate(None, ACCENTS)
        if self.spelling.how == REORDERED and set(compiled(BETWEEN_NAMES).findall(bare)) - set(
            compiled(BETWEEN_NAMES).findall(own)
        ):
            return False
        letters = len(self.skeleton.decode("utf-8", "ignore"))
        if len(self.skeleton) < TOO_FEW:
            encoded = compiled(rb"[A-Za-z\d+/]{%d}" % CONTEXT).search(before + stored + after)
            odd = compiled(ODD_CASE).search(bare) and bare != own
            weak = odd or (not as_given and (encoded or len(self.skeleton) < 6))
            if weak and (encoded or is_binary(before + after)):
                return False
        if as_given or letters >= LONG_ENOUGH:
            return True
        ends = is_break(before.rstrip(ACCENTS)[-1:], bare[:1]) + is_break(bare[-1:], after[:1])
        same_words = word_lengths(bare) == word_lengths(own)
        if letters >= TOO_FEW:
            return ends + (same_words and len(word_lengths(own)) > 1) >= 2
        spaced = not bare.isascii() and bare.lower().replace(b" ", b"") == self.skeleton
        return ends == 2 and (same_words or spaced or bare.istitle())

    def is_number(self, before: bytes, stored: bytes, after: bytes, as_given: bool) -> bool:
        """Digits inside a longer number are no phone number: stores hold millions of decimals."""
        if as_given and not stored.isdigit():
            return True
        if compiled(rb"(?<![\w.])\d{1,3}\.\d*$").search(before):
            return False
        if not as_given and compiled(rb"\d[,;:]|\A\d+\.\d+\Z").search(stored):
            return False
        if self.spelling.lead:
            lead = rf"(?:{self.spelling.lead})?[ ().-]*0?[ ()]*\Z"
            rest = compiled(lead.encode()).sub(b"", before, 1)
            if compiled(rb"\+\d{1,3}\Z").search(rest):  # another country
                return False
            before = rest + b" " * (not before[len(rest) :][:1].isdigit() and rest != before)
        if not before.rstrip(b"0")[-1:].isdigit() and not after[:1].isdigit():
            return True
        # In a binary record or a column of strings, the next field follows without a gap.
        glued = is_binary(before + after) or compiled(rb"[\d+]{32}").search(before + stored + after)
        return bool(glued) and (as_given or not stored.isdigit() or before.endswith(b"+"))


class WordMatcher:
    """Finds the letters of all spellings in the letters of a text, and then looks at each place."""

    def __init__(self, texts: dict[int, str], numpy: Any) -> None:
        self.forms: dict[bytes, list[WordForm]] = defaultdict(list)
        for needle, value in texts.items():
            for spelling in dict.fromkeys(spellings_for(value)):
                if (form := WordForm(needle, spelling)).skeleton:
                    self.forms[form.skeleton].append(form)
        self.sieves = Sieve.by_length(self.forms, numpy)

    def search(self, plain: bytes, found: Found) -> None:
        skeleton = skeleton_of(plain)
        hits = sorted((at, letters) for sieve in self.sieves for letters, at in sieve.find(skeleton))
        mask, start, passed = plain.translate(IS_LETTER) if hits else b"", 0, 0
        for at, letters in hits:
            if forms := [form for form in self.forms[letters] if found.get(form.needle) != EXACT]:
                start, passed = mask.find(1, after_letters(mask, start, at - passed)), at
                end = after_letters(mask, start, len(letters))
                end += 3 - len(plain[end : end + 3].ljust(3).lstrip(ACCENTS))
                parts = plain[max(0, start - CONTEXT) : start], plain[start:end], plain[end : end + CONTEXT]
                for form in forms:
                    found.add(form.needle, form.judge(*parts))


def after_letters(mask: bytes, at: int, count: int) -> int:
    """The offset just behind the next `count` letters."""
    while count:
        start = mask.find(1, at)
        at, count = start + count, count - mask.count(1, start, start + count)
    return at
