"""Potato's side of a review: its formats, our sessions in and out of them, and the program itself.

To the editor: `config` sets it up, `traces` makes a trace of a session, and `actions` makes text of a turn.
From the editor: `annotations` reads its files as `records`, and `edits` makes a turn of each edited step.
`exports` writes the files that Potato's own exporter would, and `serving` runs Potato.
"""
