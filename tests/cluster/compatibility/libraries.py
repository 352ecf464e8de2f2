"""The C and Python interfaces, as lines to pin."""

import ast
import json
import re

from harness.cluster import REPOSITORY
from harness.libweft import LIBRARY
from harness.processes import run

HEADER = REPOSITORY / "client/api/weft.h"
PYTHON = REPOSITORY / "client/python"


def c_interface(scratch):
    """What the compiler makes of the header, and what the linker finds in the library."""
    yield "soname " + re.search(r"soname: \[(.*)\]", run("readelf", "--dynamic", LIBRARY))[1]
    for symbol in run("nm", "--dynamic", "--defined-only", "--just-symbols", LIBRARY).split():
        if symbol.startswith("weft_"):
            yield f"symbol {symbol}"
    macros = run("clang-19", "-E", "-dM", HEADER)
    for macro in re.findall(r"(?m)^#define (WEFT_\w+.* \S+)$", macros):
        yield f"macro {macro}"

    numbers = []  # The start of a line, and the expression that ends it.
    tree = json.loads(run("clang-19", "-fsyntax-only", "-Xclang", "-ast-dump=json", HEADER))
    for node in tree["inner"]:
        name, members = node.get("name", ""), node.get("inner", [])
        if node["kind"] == "EnumDecl":
            numbers += [(f"constant {each['name']} =", each["name"]) for each in members
                        if each.get("name", "").startswith("WEFT_")]
        elif not name.startswith("weft_"):
            continue
        elif node["kind"] == "RecordDecl":
            numbers.append((f"struct {name} has size", f"sizeof(struct {name})"))
            numbers += [(f"struct {name}.{each['name']}: {each['type']['qualType']} at",
                         f"offsetof(struct {name}, {each['name']})")
                        for each in members if each["kind"] == "FieldDecl"]
        else:
            yield f"{node['kind'].removesuffix('Decl').lower()} {name}: {node['type']['qualType']}"

    prints = "".join(f'printf("{text} %lld\\n", (long long){value});\n' for text, value in numbers)
    (scratch / "numbers.c").write_text(f"#include <stdio.h>\nint main(void) {{\n{prints}}}\n")
    run("clang-19", "-include", HEADER, scratch / "numbers.c", "-o", scratch / "numbers")
    yield from run(scratch / "numbers").splitlines()


def python_interface():
    """Read from the source, so that it needs no PyTorch."""
    for path in (PYTHON / "weft").rglob("*.py"):
        module = ".".join(path.relative_to(PYTHON).with_suffix("").parts).removesuffix(".__init__")
        if "._" not in module:
            yield f"{module} is a module"
            for name in _exported(module):
                yield from _described(f"{module}.{name}", *_definition(module, name))


def _body(module):
    path = PYTHON.joinpath(*module.split("."))
    return ast.parse((path / "__init__.py" if path.is_dir() else path.with_suffix(".py"))
                     .read_text()).body


def _exported(module):
    body = _body(module)
    for node in body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
            return ast.literal_eval(node.value)
    return [node.name for node in body
            if isinstance(node, (ast.FunctionDef, ast.ClassDef)) and not node.name.startswith("_")]


def _definition(module, name):
    """The module that defines the name, and the node, which is None for a submodule."""
    for node in _body(module):
        if getattr(node, "name", None) == name:
            return module, node
        if isinstance(node, ast.ImportFrom) and node.module != module:
            for alias in node.names:
                if (alias.asname or alias.name) == name:
                    return _definition(node.module, alias.name)
    assert list(PYTHON.joinpath(*module.split(".")).glob(f"{name}*")), f"{module} has no {name}"
    return module, None


def _described(name, module, node):
    if isinstance(node, ast.FunctionDef):
        yield from _function(name, node)
    elif node:
        yield f"{name} is a class"
        yield from _members(name, module, node)


def _members(name, module, node):
    for base in map(ast.unparse, node.bases):
        if base.startswith("_"):
            yield from _members(name, *_definition(module, base))
        else:
            yield f"{name} derives from {base}"
    fields = [each for each in node.body if isinstance(each, ast.AnnAssign)]
    for place, field in enumerate(fields):
        yield f"{name} field {place}: {_with_default(field.target.id, field.value)}"
    for method in node.body:
        if isinstance(method, ast.FunctionDef) and _is_for_users(method):
            yield from _function(f"{name}.{method.name}", method, skipped=1)


def _is_for_users(method):
    if method.name == "__init__":  # Only the package has a handle to make an object from.
        return "handle" not in [each.arg for each in method.args.args]
    is_special = method.name.endswith("__") and method.name != "__reduce__"  # That one refuses.
    return is_special or not method.name.startswith("_")


def _with_default(name, default):
    return name if default is None else f"{name}={ast.unparse(default)}"


def _function(name, node, skipped=0):
    """A line for each parameter, so that a new optional one is only an addition."""
    given = node.args
    positional = (given.posonlyargs + given.args)[skipped:]
    defaults = [None] * (len(positional) - len(given.defaults)) + given.defaults
    keywords = list(zip(given.kwonlyargs, given.kw_defaults))
    required = [each.arg for each, default in [*zip(positional, defaults), *keywords]
                if default is None]
    is_property = "property" in map(ast.unparse, node.decorator_list)
    yield f"{name} is a property" if is_property else f"{name} requires ({', '.join(required)})"
    for place, (each, default) in enumerate(zip(positional, defaults)):
        if default is not None:
            yield f"{name} takes argument {place}: {_with_default(each.arg, default)}"
    for each, default in keywords:
        yield f"{name} takes keyword {_with_default(each.arg, default)}"
    if given.vararg:
        yield f"{name} takes any arguments"
    if given.kwarg:
        yield f"{name} takes any keywords"
