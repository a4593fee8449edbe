"""Runs one turn of Antigravity's SDK: the prompt comes on standard input, and each event is printed as a line.

Usage: antigravity.py FOLDER [CONVERSATION], where FOLDER holds settings.json, AGENTS.md and skills/.
"""

import asyncio
import importlib
import json
import os
import site
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

site.addsitedir(str(Path(__file__).parent.parent / "packages"))
sdk: Any = importlib.import_module("google.antigravity")
hooks: Any = importlib.import_module("google.antigravity.hooks.hooks")
policy: Any = importlib.import_module("google.antigravity.hooks.policy")
types: Any = sdk.types


def emit(kind: str, **fields: object) -> None:
    print(json.dumps({"event": {"type": kind, **fields}}, default=str), flush=True)


def restore_library_path() -> None:
    """The libraries that this Python brought along must not reach the agent's commands."""
    os.environ.pop("LD_LIBRARY_PATH", None)
    if before := os.environ.pop("EVALCTL_LIBRARY_PATH", ""):
        os.environ["LD_LIBRARY_PATH"] = before


def mcp_server(name: str, entry: dict[str, Any]) -> Any:
    if entry["type"] == "stdio":
        return types.McpStdioServer(name=name, command=entry["command"], args=entry["args"], env=entry["env"])
    return types.McpStreamableHttpServer(name=name, url=entry["url"], headers=entry["headers"])


def model(settings: dict[str, Any]) -> Any:
    options = types.GeminiModelOptions(thinking_level=settings["effort"] or None)
    endpoint = types.GeminiAPIEndpoint(base_url=settings["base_url"], options=options)
    return types.ModelTarget(name=settings["model"], endpoint=endpoint)


def configuration(folder: Path, conversation: str | None, reporter: "Reporter") -> Any:
    settings = json.loads((folder / "settings.json").read_text(encoding="utf-8"))
    rules, skills = folder / "AGENTS.md", folder / "skills"
    disabled = ["generate_image", "ask_question"] + ([] if settings["web_search"] else ["search_web"])

    async def keep_result(result: Any) -> None:
        if result.server_name:
            reporter.pair(result.server_name, str(result.name), output=str(result.result))

    return sdk.LocalAgentConfig(
        model=model(settings),
        policies=[policy.allow_all()],
        capabilities=types.CapabilitiesConfig(disabled_tools=disabled),
        hooks=[hooks.post_tool_call(keep_result)],
        workspaces=[os.getcwd()],
        system_instructions=rules.read_text(encoding="utf-8") if rules.exists() else None,
        skills_paths=[str(skills)] if skills.exists() else [],
        mcp_servers=[mcp_server(name, entry) for name, entry in settings["mcp"].items()],
        save_dir=str(folder / "conversations"),
        conversation_id=conversation,
    )


class Reporter:
    """Turns steps, which repeat until they are over, into events."""

    def __init__(self) -> None:
        self.unpaired: dict[tuple[str, str, str], list[str]] = defaultdict(list)
        self.finished: set[str] = set()

    def report(self, step: Any) -> None:
        if step.id in self.finished or step.source == types.StepSource.USER:
            return
        failed = step.status in (types.StepStatus.ERROR, types.StepStatus.CANCELED)
        is_over = failed or step.status == types.StepStatus.DONE
        if is_over:
            self.finished.add(step.id)
            if step.thinking and not step.parent_trajectory_id:
                emit("thinking", text=step.thinking)
        for call in step.tool_calls:
            self.report_call(step, call, is_over, failed)
        if is_over and not step.tool_calls:
            self.report_words(step, failed)

    def report_words(self, step: Any, failed: bool) -> None:
        by_model = step.source == types.StepSource.MODEL
        if by_model and step.target == types.StepTarget.ENVIRONMENT:
            # The SDK gives only a summary of some calls, such as typing into a running command.
            emit("tool_call", id=step.id)
            emit("tool_result", id=step.id, output=step.error, is_error=failed)
        elif failed:
            text = step.error or step.content
            emit("error", text=text)
            if text.startswith("The maximum token limit was reached") and not step.parent_trajectory_id:
                emit("continue")
        elif by_model and step.type == types.StepType.TEXT_RESPONSE:
            emit("subagent" if step.parent_trajectory_id else "message", text=step.content)

    def report_call(self, step: Any, call: Any, is_over: bool, failed: bool) -> None:
        arguments = dict(call.args)
        output, exit_code = arguments.pop("combined_output", None), arguments.pop("exit_code", None)
        name = str(getattr(call.name, "value", call.name))
        mcp = {"server": call.server_name, "tool": name} if call.server_name else None
        command = arguments.get("command_line") if name == "run_command" else None
        partial = not arguments and not mcp
        emit("tool_call", id=call.id, name=name, input=arguments, command=command, mcp=mcp, partial=partial)
        if is_over and mcp and not failed:
            self.pair(call.server_name, name, id=call.id)
        elif is_over:
            emit("tool_result", id=call.id, output=output or step.error, is_error=failed, exit_code=exit_code)

    def pair(self, server: str, tool: str, **half: str) -> None:
        """An MCP result reaches a hook, before or after its step and under another id, so they are paired in order."""
        for field, value in half.items():
            self.unpaired[server, tool, field].append(value)
        ids, outputs = self.unpaired[server, tool, "id"], self.unpaired[server, tool, "output"]
        if ids and outputs:
            emit("tool_result", id=ids.pop(0), output=outputs.pop(0))


async def run_turn(folder: Path, conversation: str | None) -> None:
    reporter = Reporter()
    async with sdk.Agent(configuration(folder, conversation, reporter)) as agent:
        await agent.conversation.send(sys.stdin.buffer.read().decode())
        async for step in agent.conversation.receive_steps():
            reporter.report(step)
        emit("session", id=agent.conversation.conversation_id)


def main() -> None:
    restore_library_path()
    if sys.argv[1] == "--probe":
        return
    try:
        asyncio.run(run_turn(Path(sys.argv[1]), sys.argv[2] if len(sys.argv) > 2 else None))
    except Exception as error:
        emit("error", text=f"{type(error).__name__}: {error}", fatal=True)
        raise


if __name__ == "__main__":
    main()
