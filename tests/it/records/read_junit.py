"""Prints what Python's own XML parser finds in a JUnit report, as JSON."""

import json
import sys
from xml.etree import ElementTree


def describe(case: ElementTree.Element) -> dict[str, str | None]:
    result = next((child for child in case if child.tag != "properties"), None)
    if result is None:
        return {"class": case.get("classname"), "result": "pass"}
    return {
        "class": case.get("classname"),
        "result": result.tag,
        "message": result.get("message"),
        "text": result.text,
    }


def main() -> None:
    root = ElementTree.parse(sys.argv[1]).getroot()
    names = ("tests", "failures", "errors", "skipped")
    counts = {name: root.get(name) for name in names}
    cases = [describe(case) for case in root.iter("testcase")]
    json.dump({"counts": counts, "cases": cases}, sys.stdout)


if __name__ == "__main__":
    main()
