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
