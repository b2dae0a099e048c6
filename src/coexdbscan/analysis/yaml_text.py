"""A job as the text of a YAML file."""

import io
from collections.abc import Mapping

from ruamel.yaml import YAML


def yaml_text(document: Mapping[str, object]) -> str:
    """In block style, with the keys in their given order."""
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style = False
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(document, text)
    return text.getvalue()
