"""Reading a job's YAML file."""

from pathlib import Path
from typing import TYPE_CHECKING

from coexdbscan.errors import JobError

if TYPE_CHECKING:
    from ruamel.yaml.nodes import Node

MOST_REPEATED = 100_000  # the characters that aliases may add to a job


def read_yaml(path: Path) -> object:
    """The file's content. Raises JobError, naming the file and, if it can, the line."""
    from ruamel.yaml import YAML, YAMLError

    yaml = YAML(typ="safe", pure=True)
    try:
        with path.open("rb") as file:
            root = yaml.compose(file)
        if root is None:
            return None
        if _repeated(root) <= MOST_REPEATED:
            return yaml.constructor.construct_document(root)
    except OSError as error:
        raise JobError(f"{path}: cannot read the job: {error.strerror}") from None
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        raise not_yaml(path, error) from None
    raise JobError(
        f"{path}: its aliases (*name) stand for more than {MOST_REPEATED:,} characters, "
        "which is the limit. Nest fewer of them"
    )


def not_yaml(path: Path, error: Exception) -> JobError:
    """Explain a parser's error without the lines and values that it quotes, which may be secret."""
    mark = getattr(error, "problem_mark", None)
    if mark is None:
        cause = str(error).partition("\n")[0]
        return JobError(f"{path}: is not YAML in UTF-8: {cause}")
    problem = str(getattr(error, "problem", "")).partition(" with value")[0]
    return JobError(
        f"{path}, line {mark.line + 1}: {problem}. Use plain spaces, not tabs or no-break spaces, "
        "give each key once, and quote a value that starts with * or has [ ] inside { }"
    )


def _repeated(root: "Node") -> float:
    """How many characters writing out the aliases would add, found without writing them out."""
    sizes: dict[int, float] = {}
    added = 0.0

    def size(node: "Node") -> float:
        nonlocal added
        if id(node) in sizes:
            added += sizes[id(node)]
            return sizes[id(node)]
        sizes[id(node)] = float("inf")  # for an alias within what it names
        if isinstance(node.value, str):
            sizes[id(node)] = 1 + len(node.value)
        else:
            groups = (item if isinstance(item, tuple) else [item] for item in node.value)
            sizes[id(node)] = 1 + sum(size(child) for group in groups for child in group)
        return sizes[id(node)]

    size(root)
    return added
