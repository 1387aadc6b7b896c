"""The script is the modules joined, and the bundler refuses what would change their meaning."""

import ast
import re
from contextlib import suppress
from pathlib import Path

import pytest
from support import ROOT, SCRIPT

import bundle
import erasure_selfcheck as es


def package(folder, modules):
    (folder / "__init__.py").write_text('"""A script."""\n')
    for name, source in modules.items():
        (folder / name).parent.mkdir(exist_ok=True)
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
    modules = {
        "match/a": "import math\nfrom .b import y\nz = y + 1",
        "match/b": "import math\nfrom ..model.c import x\ny = x + 1",
        "model/c": "import math\nx = math.floor(2.5)",
    }
    script, names = bundle.build(package(tmp_path, modules)), {}
    exec(script, names)
    assert (names["z"], script.count("import math")) == (4, 1)


@pytest.mark.parametrize(
    "modules, why",
    [
        ({"model/a": "x = 1", "cli/b": "def x(): pass"}, "x is defined in both model/a and cli/b"),
        ({"model/a": "from ..cli.b import y", "cli/b": "y = 1"}, "not in its folder or an earlier one"),
        ({"model/a": "if TYPE_CHECKING:\n    from ..cli.b import y", "cli/b": "y = 1"}, "an earlier one"),
        ({"cli/a": "from .b import y\nx = 1", "cli/b": "from .a import x\ny = 1"}, "import each other"),
        ({"misc/a": "x = 1"}, "in none of the folders"),
        ({"cli/a": "x = 1", "cli/b": "from .a import x as y"}, "with `as`"),
        ({"cli/a": "x = 1", "cli/b": "def f():\n    from .a import x"}, "below its top"),
    ],
)
def test_what_is_refused(tmp_path, modules, why):
    with pytest.raises(bundle.Refused, match=why):
        bundle.build(package(tmp_path, modules))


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
