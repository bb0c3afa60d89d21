r"""Attention over a prefix tree, with one kernel for each kind of device and layer.

A tree's tokens lie in one row, in depth-first order, and each must attend only to itself and its ancestors. The paths
`a b c d` and `a b e` make this tree:

    token         a  b  c  d  e         a - b - c - d
    index         0  1  2  3  4              \
    position      0  1  2  3  2               e
    subtree_end   5  5  4  4  5

A token's descendants directly follow it, up to its `subtree_end`. So the whole mask is one rule: a query sees a key if
`key <= query < subtree_end[key]`. Here `e` sees `a`, `b` and itself, but not `c` or `d`.

That mask is tokens by tokens, too large to build, and each kernel avoids it in a different way. `kernels.py` picks one.
"""
