from sk_aic._search.monotone import MonotoneTree


class MinorisedTree(MonotoneTree):
    pass
