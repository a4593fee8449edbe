"""The steps of the GitHub Action. Each is run by its name, and reads the runner's variables."""

import hashlib
import json
import os
import shlex
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any

HOME = Path(os.environ["RUNNER_TEMP"]) / "evalctl"
EVALCTL = HOME / "bin" / "evalctl"
IMAGES = HOME / "images.tar"
SUMMARY = HOME / "summary.md"
IMAGE_REPOSITORY = "evalctl-cache"
# GitHub refuses a comment of more than 65,536 characters.
LONGEST_COMMENT = 65_000
COMMENTS_ON_A_PAGE = 100


def append(variable: str, text: str) -> None:
    """Adds a line to one of the files through which a step speaks to the runner."""
    with open(os.environ[variable], "a", encoding="utf-8") as file:
        file.write(text + "\n")


def name_source() -> None:
    """The action has no git history on the runner, so its files name the binary in the cache."""
    source = Path(os.environ["GITHUB_ACTION_PATH"])
    digest = hashlib.sha256()
    for part in ["Cargo.lock", "Cargo.toml", "src", "crates", "harnesses", "images"]:
        for path in sorted([source / part, *(source / part).rglob("*")]):
            if path.is_file():
                digest.update(path.read_bytes())
    append("GITHUB_OUTPUT", f"hash={digest.hexdigest()}")


def install() -> None:
    if not EVALCTL.exists():
        source = os.environ["GITHUB_ACTION_PATH"]
        subprocess.run(["cargo", "install", "--locked", "--path", source, "--root", str(HOME)], cwd=source, check=True)
    append("GITHUB_PATH", str(EVALCTL.parent))


def evalctl(*args: str) -> tuple[int, Any]:
    done = subprocess.run([str(EVALCTL), "--json", *args], stdout=subprocess.PIPE, check=False)
    return done.returncode, json.loads(done.stdout)


def as_code(text: str) -> str:
    """Indented text is shown as it is, whatever it holds."""
    return "".join(f"    {line}\n" for line in text.splitlines())


def describe_error(result: Any) -> str:
    error = result.get("error", {})
    return "### evalctl: ERROR\n\n" + as_code(f"{error.get('message', '')}\n{error.get('hint') or ''}")


def fetch_base(reference: str) -> str:
    """A checkout is shallow by default, and lacks the base. If that cannot be fetched, evalctl says what to do."""
    has_it = subprocess.run(["git", "rev-parse", "--quiet", "--verify", f"{reference}^{{commit}}"], capture_output=True, check=False)
    if has_it.returncode == 0:
        return reference
    fetched = subprocess.run(["git", "fetch", "--quiet", "--depth=1", "--", "origin", reference.removeprefix("origin/")], check=False)
    return "FETCH_HEAD" if fetched.returncode == 0 else reference


def cached_images() -> list[str]:
    listing = ["docker", "image", "ls", "--format", "{{.Repository}}:{{.Tag}}", IMAGE_REPOSITORY]
    return sorted(subprocess.run(listing, capture_output=True, text=True, check=False).stdout.split())


def run_with_cached_images(args: list[str]) -> tuple[int, Any]:
    if IMAGES.exists():
        subprocess.run(["docker", "load", "--quiet", "--input", str(IMAGES)], stdout=subprocess.DEVNULL, check=False)
    before = cached_images()
    result = evalctl(*args)
    after = cached_images()
    if after and after != before:
        saved = subprocess.run(["docker", "save", "--output", str(IMAGES), *after], check=False)
        append("GITHUB_OUTPUT", f"new-images={str(saved.returncode == 0).lower()}")
    return result


def decide() -> tuple[int, str, str]:
    """Gives the exit code, the verdict and the summary."""
    paths = shlex.split(os.environ["INPUT_PATHS"])
    against = fetch_base(os.environ["INPUT_AGAINST"])
    run = ["run", f"--against={against}", f"--budget-usd={os.environ['INPUT_BUDGET_USD']}", *paths]
    more = shlex.split(os.environ["INPUT_ARGS"])

    code, plan = evalctl(*run, "--dry-run", *more)
    if code != 0:
        return code, "error", describe_error(plan)
    if plan["total"] == 0:
        return 0, "pass", "### evalctl: PASS\n\nNo eval's inputs differ from the base, so nothing ran.\n"
    missing = sorted({route["variable"] for route in plan["keys"] if not route["is_set"]})
    if missing:
        code, checked = evalctl("validate", *paths)
        if "error" in checked:
            return code, "error", describe_error(checked)
        summary = (
            "### evalctl: not run\n\nThis job has no keys, as is usual for a fork or Dependabot, so only the free checks ran. "
            "The files are valid, and the gate can be planned. **Whether the change breaks a case is unknown.** It needs:\n\n"
        )
        return code, "not-run", summary + as_code("\n".join(missing))

    code, record = run_with_cached_images([*run, *more]) if plan["sandbox"] != "local" else evalctl(*run, *more)
    if "error" in record:
        return code, "error", describe_error(record)
    report = [str(EVALCTL), "report", record["run_id"], "--template", "markdown"]
    summary = subprocess.run(report, stdout=subprocess.PIPE, text=True, check=False).stdout
    return code, record["verdict"].lower(), summary or f"### evalctl: {record['verdict']}\n\nThe job's log says why there is no report.\n"


def gate() -> None:
    """It leaves failing the job to the last step, so that the comment and the cache are written first."""
    code, verdict, summary = decide()
    SUMMARY.write_text(summary, encoding="utf-8")
    append("GITHUB_STEP_SUMMARY", summary)
    append("GITHUB_OUTPUT", f"verdict={verdict}\nexit-code={code}")


def github(method: str, path: str, body: str | None = None) -> Any:
    request = urllib.request.Request(
        f"{os.environ['GITHUB_API_URL']}/repos/{os.environ['GITHUB_REPOSITORY']}/issues/{path}",
        method=method,
        data=None if body is None else json.dumps({"body": body}).encode(),
        headers={"Accept": "application/vnd.github+json", "Content-Type": "application/json"},
    )
    request.add_unredirected_header("Authorization", f"Bearer {os.environ['INPUT_GITHUB_TOKEN']}")
    with urllib.request.urlopen(request, timeout=60) as response:
        return json.load(response)


def find_comment(number: int, marker: str) -> int | None:
    """Anyone can post the marker, so only a bot's comment, or a maintainer's, counts."""
    page = 1
    while True:
        comments = github("GET", f"{number}/comments?per_page={COMMENTS_ON_A_PAGE}&page={page}")
        for found in comments:
            is_ours = found["user"]["type"] == "Bot" or found["author_association"] in ("OWNER", "MEMBER", "COLLABORATOR")
            if is_ours and found["body"].startswith(marker):
                return int(found["id"])
        if len(comments) < COMMENTS_ON_A_PAGE:
            return None
        page += 1


def comment() -> None:
    event = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_text(encoding="utf-8"))
    if "pull_request" not in event or not os.environ["INPUT_GITHUB_TOKEN"]:
        return
    number = event["pull_request"]["number"]
    # Each job, and each project of a repository, keeps a comment of its own.
    owner = f"{os.environ['GITHUB_JOB']} {os.environ['INPUT_WORKING_DIRECTORY']}"
    marker = f"<!-- evalctl {hashlib.sha256(owner.encode()).hexdigest()[:12]} -->"
    body = f"{marker}\n{SUMMARY.read_text(encoding='utf-8')}"[:LONGEST_COMMENT]
    try:
        earlier = find_comment(number, marker)
        if earlier is None:
            github("POST", f"{number}/comments", body)
        else:
            github("PATCH", f"comments/{earlier}", body)
    except urllib.error.URLError as error:
        # The token of a fork's pull request can only read, and that must not change the verdict.
        print(f"::notice::No comment was written ({error}). The result is in the job's summary.")


if __name__ == "__main__":
    {"name-source": name_source, "install": install, "gate": gate, "comment": comment}[sys.argv[1]]()
