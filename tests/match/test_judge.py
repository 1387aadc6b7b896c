"""Each rule decides its own example."""

import pytest

import erasure_selfcheck as es

RULES = [(shape, rule) for shape, rules in es.RULES.items() for rule in rules]


def candidates_for(shape, rule):
    text = rule.value.removeprefix("*")
    matcher = es.Matcher([es.Value(text, es.kind_by_shape(text) if text == rule.value else es.ANY_TEXT)])
    if shape == es.PACKED_NUMBER:
        return list(matcher.in_integers.candidates(rule.stored.encode("latin-1")))
    if shape == es.INDEXED_WORDS:
        before, _, after = rule.stored.lower().partition(text.lower())
        return [matcher.indexed_candidate(0, es.IN_ORDER, before, after)]
    plain = es.plain_of(es.SEPARATOR + rule.stored.encode() + es.SEPARATOR)
    return [found for found in matcher.in_text.candidates(plain, True, es.Found()) if found.shape == shape]


@pytest.mark.parametrize("shape, rule", RULES, ids=[rule.applies.__name__ for _, rule in RULES])
def test_a_rule_decides_its_example(shape, rule):
    assert rule in map(es.rule_for, candidates_for(shape, rule))


@pytest.mark.parametrize("shape", es.RULES)
def test_without_a_rule_there_is_doubt(shape, monkeypatch):
    found = candidates_for(shape, es.RULES[shape][0])[0]
    monkeypatch.setitem(es.RULES, shape, ())
    assert es.judge(found) == es.Match(True, es.DOUBTS[shape])
