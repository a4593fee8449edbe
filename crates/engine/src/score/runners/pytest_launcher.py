"""Starts pytest as `python -m pytest` does, but out of the workspace's reach.

No file of the workspace can stand in for pytest, the report's path is in no argument list, and
no exit hook runs after the report is written.
"""

import os
import sys


def main() -> None:
    if "" in sys.path:
        sys.path.remove("")
    import pytest

    report_arguments = sys.stdin.read().splitlines()
    sys.path.insert(0, os.getcwd())
    sys.argv[0] = "pytest"
    code = pytest.main(sys.argv[1:] + report_arguments)
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(int(code))


if __name__ == "__main__":
    main()
