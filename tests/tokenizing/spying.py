"""Count the calls to a method, which still does its work."""


def calls_to(owner, name, monkeypatch):
    """A list that grows by one item with each call."""
    calls = []
    method = getattr(owner, name)

    def counted(*args):
        calls.append(name)
        return method(*args)

    monkeypatch.setattr(owner, name, counted)
    return calls
