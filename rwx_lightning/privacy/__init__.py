"""Find personal data and secrets, and drop or disguise the sessions that hold them. Nothing here uses the network.

`gate` is the way in. It checks `opt_outs`, and then `scan` runs two steps: `reading` cuts a session into passages, and
`finders` look for values in each. If the session is to be kept, `stand_ins` replaces those values.
"""
