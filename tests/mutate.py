"""Break the verdict, matching and cleaning logic one place at a time, and list what no test notices.

    python tests/mutate.py [MODULE ...] [--tests PATH ...]      MODULE: a glob such as 'clean/*'

A mutant leaves out a statement, a branch or one side of a condition: that is how a check comes to be
skipped. All mutants are built into one copy of the project, and a variable switches one on, in child
processes too. A first run notes which tests each would make a difference to, and only those are tried.
"""

import argparse
import ast
import itertools
import multiprocessing
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import pytest
from _pytest.runner import runtestprotocol

ROOT = Path(__file__).resolve().parents[1]
TARGETS = """match/* read/* formats/* formats/*/* selfcheck/judge selfcheck/trial selfcheck/remedy
    report/report scan/* clean/* stores/*/remedy stores/records/*"""
SWITCH = "LC_MUTANT"  # a child inherits every LC_ variable. It holds a mutant's number, or a log's path
SWITCHES = f"""
MUTANTS_REACHED = set()


def mutant(number):
    setting = __import__("os").environ.get("{SWITCH}", "")
    if setting.startswith("/") and (setting, number) not in MUTANTS_REACHED:
        MUTANTS_REACHED.add((setting, number))
        with __import__("contextlib").suppress(OSError), open(setting, "a") as log:
            print(number, file=log)
    return setting == str(number)


def mutant_never(number, value):
    return None if value and mutant(number) else value


def mutant_always(number, value):
    return True if not value and mutant(number) else value
"""


class Planter(ast.NodeTransformer):
    def __init__(self, module, mutants):
        self.module, self.mutants = module, mutants

    def switch(self, kind, text, node, *value):
        self.mutants.append(f"{self.module}:{node.lineno}: {kind}: {' '.join(text.split())[:100]}")
        name = f"mutant_{kind}" if value else "mutant"
        call = ast.Call(ast.Name(name, ast.Load()), [ast.Constant(len(self.mutants) - 1), *value], [])
        return ast.copy_location(call, node)

    def condition(self, node, kinds):
        text, test = ast.unparse(node), self.visit(node)
        for kind in kinds:
            test = self.switch(kind, text, node, test)
        return test

    def visit_If(self, node):
        ends = isinstance(node.body[-1], (ast.Return, ast.Continue, ast.Break)) or node.orelse
        test, node.test = node.test, ast.Constant(None)
        self.generic_visit(node).test = self.condition(test, ["never", "always"] if ends else ["never"])
        return node

    def visit_BoolOp(self, node):
        kind = "always" if isinstance(node.op, ast.And) else "never"
        values = [self.condition(value, [kind]) for value in node.values[:-1]]
        last = node.values[-1]  # which may be a result, and no condition
        is_test = isinstance(last, (ast.Compare, ast.UnaryOp))
        node.values = [*values, self.condition(last, [kind] * is_test)]
        return node

    def visit_Expr(self, node):
        if not isinstance(node.value, ast.Constant):
            switch = self.switch("without", ast.unparse(node), node)
            node.value = ast.BoolOp(ast.Or(), [switch, self.visit(node.value)])
        return node


def plant(package, globs):
    """Rewrite the modules of a copy, and return a description of each mutant."""
    mutants = []
    for path in sorted(
        {path for glob in globs for path in package.glob(f"{glob}.py") if path.stem[0] != "_"}
    ):
        tree, module = ast.parse(path.read_text()), path.relative_to(package).as_posix()
        for node in tree.body:
            if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
                Planter(module, mutants).generic_visit(node)
        dots = "." * (module.count("/") + 1)
        tree.body.insert(
            2, ast.parse(f"from {dots}model.version import mutant, mutant_never, mutant_always").body[0]
        )
        path.write_text(ast.unparse(ast.fix_missing_locations(tree)))
    with (package / "model/version.py").open("a") as version:
        version.write(SWITCHES)
    return mutants


def in_a_process(function, *arguments, seconds=0):
    """Whether it returned true in time. Each run starts from the same collected tests."""
    if not (pid := os.fork()):
        os.setsid()
        signal.alarm(seconds)
        try:
            os._exit(not function(*arguments))
        finally:
            os._exit(1)
    return os.waitpid(pid, 0)[1] == 0


def passes(item, following):
    return not any(report.failed for report in runtestprotocol(item, log=False, nextitem=following))


def survey(numbers):
    """Run the tests of one file, each with its own log of the mutants that it reached."""
    for number, following in itertools.zip_longest(numbers, numbers[1:]):
        os.environ[SWITCH], start = str(LOGS / str(number)), time.monotonic()
        if passes(ITEMS[number], following and ITEMS[following]):
            (LOGS / f"{number}.seconds").write_text(str(time.monotonic() - start))
    return True


def survey_file(numbers):
    in_a_process(survey, numbers)


def outlives(mutant, tests):
    os.environ[SWITCH], deadline = str(mutant), time.monotonic() + OPTIONS.seconds
    for number, following in itertools.zip_longest(tests, tests[1:]):
        if not passes(ITEMS[number], following and ITEMS[following]):
            with killers_of(mutant).open("a") as log:
                print(number, file=log)
            return False
        if time.monotonic() > deadline:
            break
    return True


def try_mutant(mutant):
    killers_of(mutant).touch()
    proven = set(map(int, killers_of(mutant).read_text().split()))
    ranked = sorted(REACHED_BY[mutant], key=lambda test: (distance(test, mutant, proven), SECONDS[test]))
    # The likeliest tests have had their turn at an earlier run's survivors.
    tests = sorted(ranked, key=SECONDS.get) if OPTIONS.only else in_turns(ranked)
    patience = (
        round(OPTIONS.seconds + 3 * max(map(SECONDS.get, tests), default=0)) + 10
    )  # a hang is noticed too
    if not tests or in_a_process(outlives, mutant, tests, seconds=patience):
        print(MUTANTS[mutant], f"({len(tests)} tests reach it)", file=OUTPUT, flush=True)


def module_of(mutant):
    return Path(MUTANTS[mutant].partition(":")[0])


def killers_of(mutant):
    return LOGS / "-".join(module_of(mutant).parts)


def distance(test, mutant, proven):
    """First the module's own test file, then its layer's; and in each, what killed a neighbour."""
    module, path = module_of(mutant), ITEMS[test].path
    own = path.stem.split("_")[1] == module.stem.split("_")[0]
    return not own, path.parent.name != module.parent.name, test not in proven


def in_turns(tests):
    """One case of each test function, then a second of each, and so on."""
    groups = defaultdict(list)
    for test in tests:
        groups[ITEMS[test].nodeid.partition("[")[0]].append(test)
    return [test for turn in itertools.zip_longest(*groups.values()) for test in turn if test is not None]


def unnumbered(line):
    """A mutant stays the same when its line moves."""
    return re.sub(r":\d+:| \(\d+ tests reach it\)$", "", line.strip()).strip()


class Hunt:
    def pytest_runtestloop(self, session):
        ITEMS[:], files, fork = session.items, defaultdict(list), multiprocessing.get_context("fork")
        session.config._tmp_path_factory.getbasetemp()
        for number, item in enumerate(ITEMS):
            files[item.path].append(number)
        with fork.Pool() as pool:
            pool.map(survey_file, files.values(), 1)
        for path in LOGS.glob("*.seconds"):
            SECONDS[int(path.stem)], log = float(path.read_text()), path.with_suffix("")
            for mutant in set(log.read_text().split()) if log.exists() else ():
                REACHED_BY[int(mutant)].append(int(path.stem))
        listed = OPTIONS.only and set(map(unnumbered, OPTIONS.only))
        chosen = [n for n, text in enumerate(MUTANTS) if listed is None or unnumbered(text) in listed]
        print(f"{len(chosen)} mutants, {len(SECONDS)} of {len(ITEMS)} tests usable. Survivors:", file=OUTPUT)
        OUTPUT.flush()
        with fork.Pool() as pool:
            pool.map(try_mutant, chosen, 1)
        return True


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("modules", nargs="*", default=TARGETS.split())
    parser.add_argument("--tests", nargs="+", default=["tests"])
    parser.add_argument("--seconds", type=float, default=10, help="of tests for one mutant")
    parser.add_argument("--only", type=open, help="the survivors in this output of an earlier run")
    OPTIONS, OUTPUT = parser.parse_args(), os.fdopen(os.dup(1), "w")
    ITEMS, SECONDS, REACHED_BY = [], {}, defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        COPY, LOGS = Path(folder, "project"), Path(folder)
        os.chmod(folder, 0o755)  # under root, PostgreSQL runs as nobody
        shutil.copytree(ROOT, COPY, ignore=shutil.ignore_patterns(".*", "__pycache__"))
        MUTANTS = plant(COPY / "src/erasure", OPTIONS.modules)
        subprocess.run([sys.executable, COPY / "src/bundle.py"], check=True)
        os.chdir(COPY)
        sys.path[0] = str(COPY / "tests")
        arguments = ["-qq", "--capture=sys", "--ignore=tests/test_install.py", f"--basetemp={folder}/tests"]
        sys.exit(pytest.main([*arguments, *OPTIONS.tests], [Hunt()]))
