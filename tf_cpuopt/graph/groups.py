"""Items that fall into groups as pairs of them are joined."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

_Item = TypeVar("_Item")


class Groups(Generic[_Item]):
    def __init__(self, items: Iterable[_Item]) -> None:
        self._leaders = {item: item for item in items}

    def __contains__(self, item: _Item) -> bool:
        return item in self._leaders

    def _leader(self, item: _Item) -> _Item:
        while self._leaders[item] is not item:
            self._leaders[item] = item = self._leaders[self._leaders[item]]
        return item

    def join(self, first: _Item, second: _Item) -> None:
        self._leaders[self._leader(first)] = self._leader(second)

    def __iter__(self) -> Iterator[list[_Item]]:
        """Groups and their members keep the order of the items."""
        groups = defaultdict(list)
        for item in self._leaders:
            groups[self._leader(item)].append(item)
        return iter(groups.values())
