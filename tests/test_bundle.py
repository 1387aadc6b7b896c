"""The script is the modules joined, and the bundler refuses what would change their meaning."""

import ast
import re
from contextlib import suppress
from pathlib import Path

import pytest
from support import ROOT, SCRIPT

import bundle
import erasure_selfcheck as es


def package(folder, order, **modules):
    (folder / "__init__.py").write_text('"""A script."""\n')
    (folder / "order.txt").write_text(order)
    for name, source in modules.items():
        (folder / f"{name}.py").write_text(f'"""About {name}."""\n{source}\n')
    return folder


def test_the_checked_in_script_is_fresh_and_marked_as_generated():
    assert bundle.main(["--check"]) is None
    assert "Generated" in bundle.SCRIPT.read_text("utf-8").splitlines()[1]
    assert "erasure_selfcheck.py linguist-generated" in (ROOT / ".gitattributes").read_text()


def test_a_stale_script_fails_the_check(tmp_path, monkeypatch):
    monkeypatch.setattr(bundle, "SCRIPT", tmp_path / "script.py")
    assert bundle.main([]) is None
    bundle.SCRIPT.write_bytes(bundle.SCRIPT.read_bytes() + b"# by hand\n")
    assert "stale" in bundle.main(["--check"])


def test_modules_are_joined_in_order_with_their_imports_on_top(tmp_path):
    modules = {"a": "import math\nx = math.floor(2.5)", "b": "import math\nfrom .a import x\ny = x + 1"}
    script, names = bundle.build(package(tmp_path, "a b", **modules)), {}
    exec(script, names)
    assert (names["y"], script.count("import math")) == (3, 1)


@pytest.mark.parametrize(
    "order, first, second, why",
    [
        ("a b", "x = 1", "def x(): pass", "x is defined in both a and b"),
        ("a b", "from .b import y", "y = 1", "not listed before it"),
        ("a b", "if TYPE_CHECKING:\n    from .b import y", "y = 1", "not listed before it"),
        ("a", "x = 1", "y = 1", "disagree about b"),
        ("a b", "x = 1", "from .a import x as y", "with `as`"),
        ("a b", "x = 1", "def f():\n    from .a import x", "below its top"),
    ],
)
def test_what_is_refused(tmp_path, order, first, second, why):
    with pytest.raises(bundle.Refused, match=why):
        bundle.build(package(tmp_path, order, a=first, b=second))


def test_no_module_outgrows_its_one_job():
    sizes = {path.name: len(path.read_bytes().splitlines()) for path in bundle.PACKAGE.rglob("*.py")}
    assert max(sizes.values()) <= 450, max(sizes, key=sizes.get)


def test_every_fixed_pattern_compiles():
    """Most are compiled on first use, and a reader would take the error for a damaged file."""
    patterns = []
    for call in (
        node for node in ast.walk(ast.parse(Path(SCRIPT).read_text())) if isinstance(node, ast.Call)
    ):
        if re.fullmatch(r"compiled|re\.(?!escape)\w+", ast.unparse(call.func)):
            with suppress(NameError):  # it is made from local values
                patterns.append(re.compile(eval(ast.unparse(call.args[0]), dict(vars(es)))))
    assert len(patterns) > 150
