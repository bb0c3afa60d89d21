"""From users' files, in any known format, to sessions.

`reader.Reader` takes every record through these steps:

1. `sources` finds the files and streams their records. `gathering` makes one record of a stream of events.
2. `formats` turns a record into whole sessions, or into the single calls to the model that it logs.
   `traces` has what the tracing formats share, and `providers` how each API spells its messages.
3. `padding` and `normalise` give the messages one spelling, and `consent` finds opt-outs.
4. `joining` and `threads` put single calls together into sessions.
5. `validating` checks each session against the schema, and `counting` counts what it holds.
"""
