"""The logs of coding agents, a module each. They follow `formats`, and build their sessions with `transcript`.

Most are streams of events. Such a module also has `is_event(record)`, by which `logs.gathering` knows the file, and
`EVENTS`, the key under which it then lists the file's events in one record.
"""
