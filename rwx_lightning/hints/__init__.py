"""Judge a hint by what the teacher does once it has read it.

`before_training` checks the hints that rules made, as `train` starts. `selection` chooses among the wordings of any
hint, for `curate` and `evaluate task=hints`.
"""
