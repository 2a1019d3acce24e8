"""Items that fall into groups as pairs of them are joined."""

from collections import defaultdict
from collections.abc import Iterable, Iterator


class Groups[Item]:
    def __init__(self, items: Iterable[Item]) -> None:
        self._leaders = {item: item for item in items}

    def __contains__(self, item: Item) -> bool:
        return item in self._leaders

    def _leader(self, item: Item) -> Item:
        while self._leaders[item] is not item:
            self._leaders[item] = item = self._leaders[self._leaders[item]]
        return item

    def join(self, first: Item, second: Item) -> None:
        self._leaders[self._leader(first)] = self._leader(second)

    def __iter__(self) -> Iterator[list[Item]]:
        """Groups and their members keep the order of the items."""
        groups = defaultdict(list)
        for item in self._leaders:
            groups[self._leader(item)].append(item)
        return iter(groups.values())
