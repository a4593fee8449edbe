# Definitions that every transcript filter can use.

# The text of a string, of a list of content blocks, or of an object with `content`; anything else as JSON.
def text:
  if type == "string" then .
  elif . == null then ""
  elif type == "array" then map(text) | join("\n")
  elif type == "object" and (.text | type) == "string" then .text
  elif type == "object" and .content != null then .content | text
  else tojson end;

# Keeps a line that the filter does not know.
def raw: {type: "raw", text: tojson};

def among($values): . as $value | any($values[]; . == $value);

# Keeps an item that the filter does not know, and that may stand for a call.
def unknown: raw, {type: "gap", text: "the agent reported a step of an unknown kind"};

def unseen_subagent($id): {type: "gap", id: $id, text: "the agent did not report what a subagent did"};

def message_ends: {type: "message", text: ""};

# A time such as "2026-01-31T10:00:00.250Z", in seconds.
def seconds: (.[:19] + "Z" | fromdate) + ("0" + (.[19:] | rtrimstr("Z")) | tonumber);
