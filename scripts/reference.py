"""Write docs/reference.md from the docstrings of the public names: `make reference`."""

import dataclasses
import functools
import inspect
import re
import textwrap
from pathlib import Path

import trtkit

PAGE = Path(__file__).parent.parent / "docs" / "reference.md"
INTRODUCTION = """# Reference

<!-- Made from the docstrings by `make reference`. Edit those, not this page. -->

Every name here is imported from `trtkit`. The first argument of a loader or a runner is its
[source](loading.md): a value, another loader, or a function of no arguments. A runner's `name` labels it in reports."""
GROUPS = {"Loaders": trtkit.Loader, "Runners": trtkit.Runner, "Validators": trtkit.Validator, "Errors": Exception}
ORDER = ("Loaders", "Runners", "Validators", "Functions", "Other classes", "Errors")
# Shared between trtkit's packages, and no promise to its users. A class stands for its constructor.
INTERNAL = {
    *("TrtGraph", "TrtGraph.saved", "TrtGraph.built_by", "TrtGraph.program_for_new_shapes", "Runner.trace"),
    *("Detections.judge_sets", "Check.judge", "ImageFolder.paths", "ImageFolder.count", "RunResults.saw_another_feed"),
    *("Loader", "DataLoader.for_inputs", "GpuArray", "GpuArray.corner", "GpuArray.wait_for_others", "TfFunction"),
}
_SECTION = re.compile(r"^(Args|Attributes|Returns|Yields|Raises):\n((?:    .*\n?)+)", re.MULTILINE)
_ITEM = re.compile(r"([\w*]+(?:, [\w*]+)*): (.*)")


def public():
    return {name: getattr(trtkit, name) for name in sorted(trtkit.__all__, key=str.lower) if name != "__version__"}


def docstring(thing):
    """Its own, and not the signature that `dataclass` fills in."""
    text = inspect.cleandoc(thing.__doc__ or "")
    return "" if inspect.isclass(thing) and text.startswith(f"{thing.__name__}(") else text


def split(thing):
    """A docstring's prose, and what its sections say of each name."""
    items = {}
    for title, body in _SECTION.findall(docstring(thing)):
        for entry in re.split(r"\n(?=\S)", textwrap.dedent(body).strip()):
            entry = " ".join(entry.split())
            named = title in ("Args", "Attributes") and _ITEM.fullmatch(entry)
            items |= {tuple(named[1].split(", ")): named[2]} if named else {(title, entry): None}
    return re.sub(r"\n{3,}", "\n\n", _SECTION.sub("", docstring(thing))).strip(), items


def parameters(thing):
    try:
        found = inspect.signature(thing.__init__ if inspect.isclass(thing) else thing).parameters
    except (TypeError, ValueError):
        return {}
    return {name: each for name, each in found.items() if name != "self" and not name.startswith("_")}


def signature(name, thing):
    fields = dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else ()
    made = {field.name: field.default_factory() for field in fields if callable(field.default_factory)}
    plain = [
        each.replace(annotation=each.empty, default=made.get(each.name, each.default))
        for each in parameters(thing).values()
    ]
    return f"{name}{inspect.Signature(plain)}"


def bullets(items, indent=""):
    return [
        f"{indent}- {', '.join(f'`{name}`' for name in names)}: {text}" if text else f"{indent}- {': '.join(names)}"
        for names, text in items.items()
    ]


def members(name, cls, described):
    for member, value in vars(cls).items():
        if member.startswith("_") or member in described or f"{name}.{member}" in INTERNAL:
            continue
        is_method = inspect.isfunction(value) or isinstance(value, classmethod | staticmethod)
        if is_method or isinstance(value, property | functools.cached_property):
            thing = getattr(cls, member)
            prose, items = split(thing)
            head = f"- `.{signature(member, thing) if is_method else member}`"
            yield f"{head}: {' '.join(prose.split())}" if prose else head
            yield from bullets(items, "  ")


def entry(name, thing):
    prose, items = split(thing)
    is_error = inspect.isclass(thing) and issubclass(thing, Exception)
    for base in getattr(thing, "__mro__", ())[1:]:  # what a base class says of the options that it adds
        left = parameters(thing).keys() - {each for names in items for each in names}
        items |= {names: text for names, text in split(base)[1].items() if left >= set(names)}
    lines = bullets(items)
    if inspect.isclass(thing):
        lines += members(name, thing, {each for names in items for each in names})
    if is_error:
        prose += f" Derives from {' and '.join(f'`{base.__name__}`' for base in thing.__bases__)}."
    call = textwrap.fill(signature(name, thing), 100, subsequent_indent="    ", break_on_hyphens=False)
    return [f"### {name}", "" if is_error or name in INTERNAL else f"```text\n{call}\n```", prose, "\n".join(lines)]


def group_of(thing):
    if not inspect.isclass(thing):
        return "Functions"
    return next((title for title, base in GROUPS.items() if issubclass(thing, base)), "Other classes")


def render():
    index, parts = ["| kind | names |", "| --- | --- |"], []
    for title in ORDER:
        group = {name: thing for name, thing in public().items() if group_of(thing) == title}
        index.append(f"| {title} | {', '.join(f'[{name}](#{name.lower()})' for name in group)} |")
        parts += [f"## {title}", *(part for name, thing in group.items() for part in entry(name, thing))]
    return "\n\n".join(filter(None, [INTRODUCTION, "\n".join(index), *parts])) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
