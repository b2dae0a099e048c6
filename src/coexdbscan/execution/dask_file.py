"""Reading a Dask configuration file so that it means what it would mean to Dask."""

import re
from pathlib import Path

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.resolver import VersionedResolver

from coexdbscan.errors import JobError
from coexdbscan.job.yaml_file import not_yaml

# Dask's parser, unlike the standard, takes these for text: y, n, and exponents such as 12e3.
_TEXT = re.compile(r"[yYnN]|[-+\d_]+[eE][-+]?\d+|[-+\d_.]+[eE]\d+")


class _Resolver(VersionedResolver):
    processing_version = (1, 1)  # `YAML.version` would not outlast a leading `---`.

    def resolve(self, kind: type, value: str, implicit: object) -> object:
        if kind is ScalarNode and _TEXT.fullmatch(value):
            return self.DEFAULT_SCALAR_TAG
        return super().resolve(kind, value, implicit)


def read_dask_file(path: Path) -> object:
    """The file's content. Raises JobError, naming the file."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Resolver = _Resolver
    try:
        return yaml.load(path.read_text(encoding="utf-8"))
    except OSError as error:
        raise JobError(f"{path}: {error.strerror}") from None
    except (ValueError, YAMLError) as error:
        raise not_yaml(path, error) from None
