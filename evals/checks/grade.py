"""Grades the eval that an agent wrote, by trying it. evalctl itself is not in the sandbox."""

import fnmatch
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any

FOLDER = Path("evals")
TEST_FILE = "tests/test_slug.py"
Table = dict[str, Any]


def require(holds: object, otherwise: str) -> None:
    if not holds:
        sys.exit(otherwise)


def listed(value: Any) -> list[Any]:
    """Where a key takes a list, one item alone will do."""
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def place(files: Table, workspace: Path) -> None:
    for name, content in files.items():
        path = workspace / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else (FOLDER / content["from"]).read_text())


def succeeds(command: str, workspace: Path) -> bool:
    return subprocess.run(command, shell=True, cwd=workspace, capture_output=True, check=False).returncode == 0


def commands_pass(written: Table, solution: Table) -> bool:
    """Whether the eval's commands pass on a fresh workspace, once `solution` has been applied."""
    with tempfile.TemporaryDirectory() as folder:
        workspace = Path(shutil.copytree(FOLDER / written["environment"]["workspace"], Path(folder, "workspace")))
        place(solution.get("files", {}), workspace)
        require(succeeds(solution.get("run", "true"), workspace), "the solution's command fails")
        for check in listed(written.get("checks")):
            place(check.get("files", {}), workspace)
            command = "pytest" if "tests" in check else check.get("run", "true")
            # There is no network to install pytest over, and unittest runs the same tests.
            if not succeeds("python3 -m unittest" if "pytest" in command else command, workspace):
                return False
        return True


def sound(written: Table) -> None:
    require(written.get("prompt"), "it has no prompt")
    workspace = written.get("environment", {}).get("workspace")
    require(isinstance(workspace, str) and (FOLDER / workspace / TEST_FILE).exists(), "its workspace is not the app")
    globs = [glob for check in listed(written.get("checks")) for glob in listed(check.get("frozen"))]
    guards = any(fnmatch.fnmatch(TEST_FILE, glob) or glob.rstrip("/") == "tests" for glob in globs)
    require(guards, "no `frozen` check guards the tests")
    require(not commands_pass(written, {}), "it passes when nothing is done")
    solution = written.get("solution", {})
    require(solution, "it has no solution")
    applied = {"run": solution} if isinstance(solution, str) else solution
    require(commands_pass(written, applied), "its solution does not pass")


def compared(written: Table) -> None:
    def has_skill(environment: Table) -> bool:
        paths = [FOLDER / skill for skill in listed(environment.get("skills")) if isinstance(skill, str)]
        return any((path / "SKILL.md").exists() or (path / "house-style").exists() for path in paths)

    require(any(map(has_skill, written.get("variants", {}).values())), "no variant adds the skill")
    require(not has_skill(written.get("environment", {})), "the control has the skill too")
    require("house-style" not in str(written.get("prompt")), "the prompt, which the control gets too, names the skill")
    require(written.get("runs", 1) >= 4, "under 4 runs can never give a verdict")


def main() -> None:
    path = FOLDER / "slug.eval.toml"
    require(path.exists(), f"there is no {path}")
    {"sound": sound, "compared": compared}[sys.argv[1]](tomllib.loads(path.read_text()))


if __name__ == "__main__":
    main()
