"""The directive `job-keys`, which tabulates a part of the job file from its pydantic model.

Its argument is the path of a key, such as `input.level`, or nothing for the top level.
`clustering` gives a table for each registered method. The option `own` leaves out inherited keys.
"""

from collections.abc import Iterator
from typing import ClassVar, get_args

from docutils import nodes
from docutils.parsers.rst import directives
from pydantic import BaseModel
from pydantic.fields import FieldInfo
from sphinx.application import Sphinx
from sphinx.pycode import ModuleAnalyzer
from sphinx.util.docutils import SphinxDirective
from sphinx.util.typing import ExtensionMetadata, OptionSpec

from coexdbscan.job.model import Job
from coexdbscan.pipeline.methods.registry import METHODS


def models_in(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from models_in(argument)


def model_at(path: list[str]) -> type[BaseModel]:
    model: type[BaseModel] = Job
    for key in path:
        model = next(models_in(model.model_fields[key].annotation))
    return model


def description(model: type[BaseModel], name: str) -> str:
    """The docstring under a field, in the nearest class that has one."""
    for owner in model.__mro__[: model.__mro__.index(BaseModel)]:
        docstrings = ModuleAnalyzer.for_module(owner.__module__).find_attr_docs()
        lines = docstrings.get((owner.__qualname__, name))
        if lines:
            return " ".join(lines).strip()
    raise LookupError(f"{model.__name__}.{name} needs a docstring for the manual")


def default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if isinstance(field.default, bool):
        return f"`{str(field.default).lower()}`"
    if isinstance(field.default, str | int | float) and field.default != "":
        return f"`{field.default}`"
    return ""


def table(model: type[BaseModel], omit: tuple[str, ...] = ()) -> str:
    rows = ["| Key | Meaning | Default |", "|---|---|---|"]
    for name, field in model.model_fields.items():
        if name not in omit:
            meaning = description(model, name).replace("|", r"\|")
            rows.append(f"| `{field.alias or name}` | {meaning} | {default(field)} |")
    return "\n".join(rows)


class JobKeys(SphinxDirective):
    optional_arguments = 1
    option_spec: ClassVar[OptionSpec] = {"own": directives.flag}

    def run(self) -> list[nodes.Node]:
        path = self.arguments[0].split(".") if self.arguments else []
        if path == ["clustering"]:
            text = "\n\n".join(
                f"**{method.title}** (`method: {name}`)\n\n{table(method, omit=('method',))}"
                for name, method in METHODS.items()
            )
        else:
            model = model_at(path)
            inherited = model.__bases__[0].model_fields if "own" in self.options else ()
            text = table(model, omit=tuple(inherited))
        return self.parse_text_to_nodes(text)


def setup(app: Sphinx) -> ExtensionMetadata:
    app.add_directive("job-keys", JobKeys)
    return {"parallel_read_safe": True}
