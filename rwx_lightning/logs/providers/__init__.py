"""How each provider and framework spells its requests, replies and messages, whatever log carried them.

`bodies` reads a request with its response. `payloads` recognises those among the inputs and outputs of a trace.
`normalise` and `parts` come here for a single message or part, so every format knows every spelling.
"""
