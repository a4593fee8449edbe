# The `update` of a session/update notification of the Agent Client Protocol, as events.

def call:
  {type: "tool_call", id: .toolCallId, input: .rawInput,
   # A title is written for people. It starts with the tool's name if it holds that at all.
   name: (.name // (select(.sessionUpdate == "tool_call") | if .kind == "execute" then "execute" else .title end) // null
          | if . == null then null else split(" · ")[0] end),
   command: ((.rawInput | objects | .command // .cmd | if type == "array" then join(" ") else strings end)
             // (select(.kind == "execute" and .rawInput == null) | .title) // null)};

def result:
  {type: "tool_result", id: .toolCallId, is_error: (.status == "failed"), output: (.content // .rawOutput | text),
   exit_code: ((.rawOutput | objects | .exit_code // .exitCode // (.metadata | objects | .exit) | numbers) // null)};

if .sessionUpdate == "agent_message_chunk" then {type: "message", text: (.content | text), delta: true}
elif .sessionUpdate == "agent_thought_chunk" then {type: "thinking", text: (.content | text), delta: true}
elif .sessionUpdate | among(["tool_call", "tool_call_update"]) then
  call, (select(.status | among(["completed", "failed"])) | result)
elif .sessionUpdate // "" | endswith("_update") or . == "user_message_chunk" then empty
else raw end
