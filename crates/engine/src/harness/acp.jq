# The `update` of a session/update notification of the Agent Client Protocol, as events.

def input: .rawInput | if type == "string" then (fromjson? | objects) // . else . end;

def command:
  (input | objects | (.command // .cmd) as $command
   | if ($command | type) == "string" and (.args | type) == "array" and (.args | length) > 0
     then [$command] + .args else $command | strings, arrays end
   | if type == "array" then map(tostring) else . end)
  // (select(.kind == "execute") | input | strings) // null;

# A title is written for people. It starts with the tool's name if it holds that at all.
def name:
  .name // (select(.sessionUpdate == "tool_call") | if .kind == "execute" then "execute" else .title end) // null
  | if . == null then null else split(" · ")[0] end;

def call:
  {type: "tool_call", id: .toolCallId, name: name, shell: (.kind == "execute")}
  + if .rawInput != null or .sessionUpdate != "tool_call" then {input: input, command: command}
    elif .kind == "execute" then {command: .title, partial: true}
    elif .kind // "other" | . == "other" then {}
    else {input: {title, locations}, partial: true} end;

# The protocol does not mark a subagent, and shows its work as one call.
def delegates:
  (name // "" | test("^(task|agent|delegate)$|^(spawn|invoke|run|use)?[ _-]?sub[ _-]?agent\\b|^(spawn|invoke)_agent$"; "i"))
  or ((input | objects | has("subagent_type")) // false);

def result:
  {type: "tool_result", id: .toolCallId, is_error: (.status == "failed"), running: (.status | among(["completed", "failed"]) | not),
   output: ((.content | select(length > 0)) // .rawOutput | if . == null then null else text end),
   exit_code: ((.rawOutput | objects | .exit_code // .exitCode // (.metadata | objects | .exit) | numbers) // null)};

if .sessionUpdate == "agent_message_chunk" then {type: "message", id: .messageId, text: (.content | text), delta: true}
elif .sessionUpdate == "agent_thought_chunk" then {type: "thinking", text: (.content | text), delta: true}
elif .sessionUpdate | among(["tool_call", "tool_call_update"]) then
  call, (select(delegates) | unseen_subagent(null)), result
elif .sessionUpdate // "" | endswith("_update") or . == "user_message_chunk" then empty
else raw end
