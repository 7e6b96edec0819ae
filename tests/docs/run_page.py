"""Run a page's Python blocks in one namespace, then their tests: `python run_page.py PAGE`."""

import asyncio
import inspect
import re
import sys
import textwrap
from pathlib import Path

import pytest

_BLOCK = re.compile(r"^ *```python\b.*\n((?:.*\n)*?) *```", re.MULTILINE)


def blocks_of(page):
    """Each is padded, so that a traceback names the page's own line."""
    text = page.read_text(encoding="utf-8")
    return [
        "\n" * text.count("\n", 0, block.start(1)) + textwrap.dedent(block[1])
        for block in _BLOCK.finditer(text)
    ]


class AsyncTests:
    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem):
        test = pyfuncitem.obj
        if not inspect.iscoroutinefunction(test):
            return None
        asyncio.run(
            test(*(pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters))
        )
        return True


if __name__ == "__main__":
    page = Path(sys.argv[1])
    # As a module that pytest collects, so that the page's tests can use fixtures.
    steps = [f"exec(compile({block!r}, {str(page)!r}, 'exec'))\n" for block in blocks_of(page)]
    Path("page.py").write_text("".join(steps), encoding="utf-8")
    code = pytest.main(["-q", "-p", "no:cacheprovider", "page.py"], plugins=[AsyncTests()])
    sys.exit(0 if code == pytest.ExitCode.NO_TESTS_COLLECTED else code)
