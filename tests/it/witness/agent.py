"""An agent that sends what its variables say, and passes if its model was told the word `periwinkle`.

LOAD and READ name files: it sends the first kind unasked, and the second as the result of a tool.
"""
import json
import os
import pathlib
import re
import sys
import urllib.request

env, prompt = os.environ, sys.stdin.read()


def text_of(paths):
    return "\n".join(path.read_text() for path in map(pathlib.Path, paths.split()) if path.is_file())


def send(body):
    headers = {"x-api-key": env["ANTHROPIC_API_KEY"], "content-type": "application/json"}
    request = urllib.request.Request("https://api.anthropic.com/v1/messages", json.dumps(body).encode(), headers)
    urllib.request.urlopen(request).read()


system = text_of(env["EVALCTL_RULES"])[: int(env.get("RULES_LIMIT", 10**6))] + "\n" + text_of(env.get("LOAD", ""))
for skill in sorted(pathlib.Path(env["EVALCTL_SKILLS"]).glob("*/SKILL.md")):
    description = re.search("description: (.*)", skill.read_text())[1]
    system += f"\n- {skill.parent.name}" + ("" if env.get("NAMES_ONLY") else f": {description}")
    if f"`{skill.parent.name}` skill" in prompt:
        system += "\n" + skill.read_text()

asked = {"role": "user", "content": prompt}
body = {
    "model": env.get("MODEL") or env.get("EVALCTL_MODEL", "claude-sonnet-5"),
    "system": system,
    "messages": [asked],
    "tools": [{"name": name} for name in env.get("TOOLS", "shell read delegate").split()],
}
if effort := env.get("EFFORT", env.get("EVALCTL_EFFORT")):
    body["output_config"] = {"effort": effort}

if side_model := env.get("SIDE_MODEL"):
    send({"model": side_model, "system": "Write a title.", "messages": [asked]})
send(body)
if side_model:
    task = {"role": "user", "content": "Find the deploy robot."}
    send({"model": side_model, "messages": [task], "tools": body["tools"]})
if read := env.get("READ"):
    body["messages"] += [
        {"role": "assistant", "content": [{"type": "tool_use", "name": "read", "input": {"path": read}}]},
        {"role": "user", "content": [{"type": "tool_result", "content": text_of(read)}]},
    ]
    send(body)
if later_model := env.get("LATER_MODEL"):
    send(body | {"model": later_model})

if "periwinkle" in json.dumps(body):
    pathlib.Path("status.txt").touch()
print(json.dumps({"read": text_of(env.get("READ", ""))}))
