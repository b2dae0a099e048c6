"""Listing an object store by pages of keys, at all depths at once.

A page holds 1,000 keys however they are spread over folders. A folder that fills pages with keys of
no use, as a result does, is leapt over, and is listed on its own if the search asks for it. So what
counts as useful affects only the number of requests.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")

_MOST_LEAPS = 8  # within one folder, before that is leapt over too
_LAST_CHARACTER = "\U0010ffff"


class Page(NamedTuple, Generic[T]):
    files: dict[str, T]  # by path, in order
    is_last: bool


class Tree(NamedTuple, Generic[T]):
    """`whole` has the members of each folder that was seen whole, with None for a folder."""

    whole: dict[str, dict[str, T | None]]
    leapt: set[str]


def scan(root: str, page_after: Callable[[str], Page[T]], is_useful: Callable[[str], bool]) -> Tree:
    """List `root`. `page_after` gives the page that follows a path, or the first for ""."""
    tree: Tree[T] = Tree({root: {}}, set())
    useful = {root}
    leaps: Counter[str] = Counter()
    after = ""
    while True:
        page = page_after(after)
        for path, file in page.files.items():
            _add(tree, root, path, file)
            if is_useful(path):
                useful.update(_folders_above(path, root))
        if page.is_last:
            break
        after = next(reversed(page.files))
        folder = next((f for f in _folders_above(after, root) if f not in useful), None)
        if folder is None or 2 * _count_below(folder, page) < len(page.files):
            continue
        parent = folder.rpartition("/")[0]
        leaps[parent] += 1
        folder = parent if leaps[parent] >= _MOST_LEAPS else folder
        # Those that the last key lies in, from this one down, were seen only in part.
        tree.leapt.update(f for f in _folders_above(after, root) if len(f) >= len(folder))
        if folder == root:
            break
        after = max(after, f"{folder}/{_LAST_CHARACTER}")
    for folder in tree.leapt:
        tree.whole.pop(folder, None)
    return tree


def _folders_above(path: str, root: str) -> Iterator[str]:
    """From `root` down to the folder that holds `path`."""
    end = len(root)
    while end >= 0:
        yield path[:end]
        end = path.find("/", end + 1)


def _count_below(folder: str, page: Page[T]) -> int:
    return sum(path.startswith(f"{folder}/") for path in page.files)


def _add(tree: Tree[T], root: str, path: str, file: T) -> None:
    folder = root
    *above, name = path[len(root) + 1 :].split("/")
    for part in above:
        if not part:
            return
        tree.whole[folder][part] = None
        folder = f"{folder}/{part}"
        tree.whole.setdefault(folder, {})
    if name:  # or else the key only marks a folder
        tree.whole[folder].setdefault(name, file)
