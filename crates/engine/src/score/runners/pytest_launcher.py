"""Starts pytest as `python -m pytest` does, but out of the workspace's reach.

No file of the workspace can stand in for pytest, the report's path is in no argument list, and
no exit hook runs after the report is written.
"""

import os
import sys
from typing import Any


class Subtests:
    """Marks each test that passed, and a subtest of which did.

    In the report, a skipped subtest looks as if its whole test was skipped.
    """

    def __init__(self) -> None:
        self.with_passing_subtest: set[str] = set()
        self.passed: set[str] = set()

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "call" and report.passed:
            if hasattr(report, "context"):
                self.with_passing_subtest.add(report.nodeid)
            elif report.nodeid in self.with_passing_subtest:
                self.passed.add(report.nodeid)
        elif report.when == "teardown" and report.nodeid in self.passed:
            report.user_properties.append(("evalctl_subtests", "passed"))


def main() -> None:
    if "" in sys.path:
        sys.path.remove("")
    import pytest

    report_arguments = sys.stdin.read().splitlines()
    sys.path.insert(0, os.getcwd())
    sys.argv[0] = "pytest"
    pytest.hookimpl(tryfirst=True)(Subtests.pytest_runtest_logreport)
    code = pytest.main(sys.argv[1:] + report_arguments, plugins=[Subtests()])
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(int(code))


if __name__ == "__main__":
    main()
