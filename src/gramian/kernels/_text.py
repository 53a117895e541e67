"""Kernels as text, such as `gaussian(sigma=2) + 0.5*linear()`. It is parsed, never evaluated."""

import ast
import difflib
import inspect
import operator
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from gramian.kernels._combined import Combination
from gramian.kernels._kernel import KERNELS as NAMED
from gramian.kernels._kernel import Kernel

# Every operator, call and list is one level, so this also bounds the terms of a sum.
MAX_DEPTH = 40
MAX_CHARACTERS = 100_000
# How much of the text is shown on each side of a mistake.
CONTEXT = 36

#: The combinations are written with operators and methods.
KERNELS = {name: cls for name, cls in sorted(NAMED.items()) if not issubclass(cls, Combination)}
ALIASES = {"rbf": "gaussian", "poly": "polynomial", "chi2": "chi_squared"}
METHODS = ("exp", "normalized", "on")
OPERATORS = {ast.Add: operator.add, ast.Mult: operator.mul, ast.Pow: operator.pow}
TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep."
# In a name such as "C:\data", Python keeps the backslash but warns of it. So while Python parses, a
# control character, of which the text has no others, stands in its place.
ESCAPE, KNOWN_ESCAPES, HIDDEN_BACKSLASH = re.compile(r"\\(.)"), "\\'\"abfnrtvxNuU01234567", "\x01"


def parse_kernel(text: str) -> Kernel:
    """The kernel that `text` describes, or a ValueError that points at the mistake."""
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"A kernel expression may have at most {MAX_CHARACTERS:,} characters.")
    return _Parser(
        re.sub(r"[\0-\x1f]", " ", text.encode(errors="replace").decode()).strip()
    ).parse()


def kernel_text(kernel: Kernel) -> str:
    """The expression that `parse_kernel` reads as this kernel."""
    return kernel._text(_call_text)


def _call_text(kernel: Kernel) -> str:
    if (name := kernel._name) is None:
        return repr(kernel)
    params = kernel.get_params(deep=False).items()
    given = (f"{key}={np.asarray(value).tolist()!r}" for key, value in params if value is not None)
    return f"{name}({', '.join(given)})"


def _hidden_escape(match: re.Match[str]) -> str:
    return match[0] if match[1] in KNOWN_ESCAPES else HIDDEN_BACKSLASH + match[1]


class _Parser:
    """Python's own grammar gives the tree. Only the nodes handled here have any meaning."""

    def __init__(self, text: str) -> None:
        self._text = text

    def parse(self) -> Kernel:
        try:
            tree = ast.parse(ESCAPE.sub(_hidden_escape, self._text), mode="eval").body
        except SyntaxError as error:
            cause = TOO_DEEP if "too many nested" in error.msg else f"{error.msg.rstrip('.?')}."
            raise self._mistake((error.offset or len(self._text) + 1) - 1, cause) from None
        except (RecursionError, MemoryError):
            raise self._mistake(0, TOO_DEEP) from None
        return self._kernel(tree, 0)

    def _kernel(self, node: ast.expr, depth: int) -> Kernel:
        if not isinstance(value := self._value(node, depth), Kernel):
            raise self._at(node, "a kernel is needed here, such as gaussian().")
        return value

    def _value(self, node: ast.expr, depth: int) -> Any:
        if (depth := depth + 1) > MAX_DEPTH:
            raise self._at(node, TOO_DEEP)
        match node:
            case ast.Constant(value=str() as text):
                return text.replace(HIDDEN_BACKSLASH, "\\")
            case ast.Constant(value=int() | float() | None as value):
                return value
            case ast.UnaryOp(ast.USub(), ast.Constant(value=int() | float() as number)):
                return -number
            case ast.List(items) | ast.Tuple(items):
                return [self._value(item, depth) for item in items]
            case ast.BinOp(left, op, right) if type(op) in OPERATORS:
                operands = self._value(left, depth), self._value(right, depth)
                if not isinstance(operands[0], Kernel) and (
                    isinstance(op, ast.Pow) or not isinstance(operands[1], Kernel)
                ):
                    raise self._at(left, "a kernel is needed here, such as gaussian().")
                culprit = right if isinstance(operands[0], Kernel) else left
                return self._made(culprit, OPERATORS[type(op)], *operands)
            case ast.BinOp(left):
                rest = self._text.encode()[left.end_col_offset :].lstrip(b") ").decode()
                cause = "kernels combine by +, * and ** alone."
                raise self._mistake(len(self._text) - len(rest), cause)
            case ast.Name():
                return self._named(node)()
            case ast.Call():
                return self._call(node, depth)
        raise self._at(node, "a kernel, a number, a quoted name or a list is needed here.")

    def _call(self, node: ast.Call, depth: int) -> Any:
        callee: Callable[..., Any]
        match node.func:
            case ast.Name("slice"):
                callee = slice
            case ast.Name():
                callee = self._named(node.func)
            case ast.Attribute(owner, method):
                kernel = self._kernel(owner, depth)
                if method not in METHODS:
                    end = self._place(node.func.end_col_offset or 0)
                    raise self._mistake(end - len(method), _unknown("method", method, METHODS))
                callee = getattr(kernel, method)
            case _:
                raise self._at(node, "only a kernel's name or method can be called.")
        known = [] if callee is slice else list(inspect.signature(callee).parameters)
        for keyword in node.keywords:
            if keyword.arg not in known:
                raise self._at(keyword, _unknown("parameter", keyword.arg or "**", known))
        if len({keyword.arg for keyword in node.keywords}) < len(node.keywords):
            raise self._at(node.keywords[-1], "a parameter is given twice.")
        arguments = [self._argument(argument, depth) for argument in node.args]
        named = {str(word.arg): self._argument(word.value, depth) for word in node.keywords}
        made = self._made(node, callee, *arguments, **named)
        if isinstance(made, Kernel) and not made._parts():
            self._made(node, _try_out, made)
        return made

    def _argument(self, node: ast.expr, depth: int) -> Any:
        for part in node.elts if isinstance(node, ast.List | ast.Tuple) else [node]:
            if isinstance(part, ast.Name):
                raise self._at(part, f'a column\'s name needs quotes: "{part.id}".')
        return self._value(node, depth)

    def _named(self, node: ast.Name) -> type[Kernel]:
        name = re.sub("(?<=[a-z])(?=[A-Z])", "_", node.id).lower()
        if (name := ALIASES.get(name, name)) not in KERNELS:
            raise self._at(node, _unknown("kernel", node.id, list(KERNELS)))
        return KERNELS[name]

    def _made(self, node: ast.expr, make: Callable[..., Any], /, *args: Any, **named: Any) -> Any:
        try:
            return make(*args, **named)
        except (OverflowError, TypeError, ValueError) as error:
            raise self._at(node, str(error).replace(".__init__", "")) from None

    def _place(self, byte: int) -> int:
        return len(self._text.encode()[:byte].decode())

    def _at(self, node: ast.expr | ast.keyword, cause: str) -> ValueError:
        return self._mistake(self._place(node.col_offset), cause)

    def _mistake(self, place: int, cause: str) -> ValueError:
        start = max(0, place - CONTEXT)
        shown = self._text[start : place + CONTEXT]
        return ValueError(
            f"The kernel has a mistake at character {place + 1}: {cause}\n"
            f"  {shown}\n  {' ' * (place - start)}^"
        )


def _try_out(kernel: Kernel) -> None:
    """Parameters are checked when a kernel meets data, so show it one row."""
    kernel.diag([""] if kernel._reads_strings else np.zeros((1, kernel._least_width())))


def _unknown(kind: str, name: str, known: list[str] | tuple[str, ...]) -> str:
    if close := difflib.get_close_matches(name.lower(), known, 1):
        return f"there is no {kind} {name!r}. Did you mean {close[0]!r}?"
    return f"there is no {kind} {name!r}. The choices are: {', '.join(known) or 'none'}."
