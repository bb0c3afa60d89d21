"""Potato's side of a review: its project files, and the program itself. Its traces are in `logs.formats.potato`.

`config` sets the editor up, with the scripts in `editor`. `places` keeps each person's place among the sessions, and
`serving` runs Potato. `annotations` reads what people saved as `records`, and `exports` writes the files that Potato's
own exporter would.
"""
