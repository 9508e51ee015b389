"""Orders and groups for any directed graph, in linear time. A graph is a mapping from each node to its sources."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import TypeVar

T = TypeVar("T")


def users_of(sources: Mapping[T, Iterable[T]]) -> dict[T, list[T]]:
    users: dict[T, list[T]] = {node: [] for node in sources}
    for node, before in sources.items():
        for source in before:
            users[source].append(node)
    return users


def components(sources: Mapping[T, Iterable[T]]) -> list[list[T]]:
    """The groups whose nodes all reach each other, each after those that it reads (Kosaraju's algorithm)."""
    users, finished, seen = users_of(sources), [], set()
    for root in sources:
        path = [] if root in seen else [(root, iter(users[root]))]
        seen.add(root)
        while path:
            if (user := next((user for user in path[-1][1] if user not in seen), None)) is None:
                finished.append(path.pop()[0])
            else:
                seen.add(user)
                path.append((user, iter(users[user])))
    groups = []
    for root in reversed(finished):
        if root in seen:
            seen.remove(root)
            groups.append(group := [root])
            for node in group:
                group += (new := [source for source in dict.fromkeys(sources[node]) if source in seen])
                seen.difference_update(new)
    return groups


def runs(sources: Mapping[T, Collection[T]], marked: Collection[T], constant: Collection[T] = ()) -> list[list[T]]:
    """Alternating runs of marked and of other nodes, with as few of the latter as can be. `sources` is sorted.

    A `constant` node, such as a quantised weight's, goes to its first user instead of being sent there.
    """
    users = users_of(sources) if constant else {}
    choices = []
    for marked_is_odd in (True, False):  # data only moves to later stages, so no cycle forms
        stage: dict[T, int] = {}
        for node, before in sources.items():
            earliest = max((stage[source] for source in before), default=0)
            stage[node] = earliest + (earliest + ((node in marked) == marked_is_odd)) % 2
        for node in reversed(users):
            if node in constant and users[node]:
                latest = min(stage[user] for user in users[node])
                stage[node] = latest - (latest - stage[node]) % 2
        found: list[list[T]] = []
        for node in sorted(stage, key=stage.__getitem__):
            if not found or (found[-1][0] in marked) != (node in marked):
                found.append([])
            found[-1].append(node)
        choices.append(found)
    return min(choices, key=lambda found: (sum(run[0] not in marked for run in found), len(found)))
