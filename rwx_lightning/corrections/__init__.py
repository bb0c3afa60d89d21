"""Have people rewrite wrong turns, and make training data of their edits.

`project` writes sessions out for editing, and `collecting` reads the edits back, with `lessons` to make hints of them.
Everything that depends on the formats of the editor, Potato, is in `potato`.
"""
