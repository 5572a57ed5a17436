"""Writes api.md from the signatures and docstrings: python docs/build_api.py

It needs PyTorch and scikit-learn.
"""

import ast
import inspect
import re
import textwrap
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path
from types import GenericAlias

import tensorcore as tc

PAGE = Path(__file__).with_name("api.md")
HEADER = """# API reference

`python docs/build_api.py` builds this page from the docstrings. `tc` is `tensorcore`.
"""


@cache
def public():
    """{module's name: (module, {name: object})}. Each object is under its shortest name alone."""
    top = {name: getattr(tc, name) for name in [*tc.__all__, "nn", "sklearn"]}
    modules = {name: top.pop(name) for name in sorted(top) if inspect.ismodule(top[name])}
    sections = {"tc": (tc, top)}
    for title, module in modules.items():
        own = {name: getattr(module, name) for name in getattr(module, "__all__", ())}
        if own := {name: item for name, item in own.items() if item not in top.values()}:
            sections[f"tc.{title}"] = module, own
    return sections


def undocumented():
    """A dataclass or named tuple without a docstring is given its signature as one."""
    return [
        f"{title}.{name}"
        for title, (_, items) in public().items()
        for name, item in items.items()
        if not item.__doc__ or item.__doc__.startswith(f"{name}(")
    ]


def signature(function):
    """Without annotations, and without `self`."""
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return str(inspect.Signature(bare))


def markdown(docstring):
    """Sections such as "Args:" and "Returns:" become lists and paragraphs."""
    text = inspect.cleandoc(docstring or "").replace("\n" + 8 * " ", " ")
    text = re.sub(r"^(\w+):\n {4}(?!\*{0,2}\w+(, \w+)*: )", r"**\1:** ", text, flags=re.MULTILINE)
    text = re.sub(r"^ {4}(\*{0,2}\w+(?:, \w+)*): ", r"- `\1`: ", text, flags=re.MULTILINE)
    return text.replace("Args:\n", "").replace("\n    ", " ")


def described_fields(kind):
    """Python drops the docstrings under attributes, so they are read from the source."""
    [definition] = ast.parse(textwrap.dedent(inspect.getsource(kind))).body
    for field, after in pairwise(definition.body):
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
            yield field.target.id, after.value.value


def listed_bases(kind):
    listed = [item for _, items in public().values() for item in items.values()]
    return [base for base in kind.__mro__[1:] if base in listed]


def members(kind):
    """{name: (how it is written, its docstring)}, leaving to a listed base what is inherited."""
    found, described = {}, listed_bases(kind)
    ours = [base for base in kind.__mro__ if base.__module__.startswith("tensorcore")]
    for base in [kind] if described else reversed(ours):
        found |= {name: (name, text) for name, text in described_fields(base)}
        for name, member in vars(base).items():
            if isinstance(member, property | cached_property):
                written = name
            elif inspect.isfunction(member) or isinstance(member, classmethod):
                written = name + signature(getattr(base, name))
            else:
                continue
            inherited = any(hasattr(parent, name) for parent in base.__bases__)
            if member.__doc__ or not (inherited or name in found):
                found[name] = written, markdown(member.__doc__)
    return [member for name, member in found.items() if not name.startswith("_")]


def class_parts(kind):
    yield from (f"Derives from `{base.__name__}`." for base in listed_bases(kind)[:1])
    found = members(kind)
    yield "\n".join(f"- `{name}`: {' '.join(text.split())}" for name, text in found if text)
    if bare := [f"`{name}`" for name, text in found if not text]:
        yield f"Also: {', '.join(bare)}."


def entry(name, item):
    if isinstance(item, GenericAlias):
        return f"### {name}\n\nAn alias of `{item}`."
    is_class = inspect.isclass(item)
    is_called = not (inspect.isabstract(item) or (is_class and issubclass(item, Warning)))
    parts = [f"### {name}", is_called and f"`{name}{signature(item)}`", markdown(item.__doc__)]
    return "\n\n".join(filter(None, [*parts, *(class_parts(item) if is_class else ())]))


def page():
    parts = [HEADER + "\n" + ", ".join(f"[{t}](#{t.replace('.', '')})" for t in public())]
    for title, (module, items) in public().items():
        functions_first = sorted(items, key=lambda name: (inspect.isclass(items[name]), name))
        parts += [f"## {title}", markdown(module.__doc__)]
        parts += [entry(name, items[name]) for name in functions_first]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
