"""Einsum."""

from __future__ import annotations

import math
import re
import string

from trtkit.tf.corrections.edit import Correction, Edit


def plain_terms(equation: str) -> list[str]:
    """The operands' letters and the result's. Empty for an equation with an ellipsis, a diagonal or a scalar."""
    terms = re.split(",|->", equation)
    return terms if all(term.isalpha() and len(set(term)) == len(term) for term in terms) else []


def _einsum(op: Edit) -> None:
    """tf2onnx puts the equation in lower case, which can make two axes one."""
    equation = op.attribute("equation")
    capitals = sorted(set(equation) & set(string.ascii_uppercase))
    free = [letter for letter in string.ascii_lowercase if letter not in equation]
    op.node.set_attr("equation", equation.translate(str.maketrans(dict(zip(capitals, free, strict=False)))))
    if len(terms := plain_terms(equation)) == 3:
        _multiply_matrices(op, *terms)


def _multiply_matrices(op: Edit, left: str, right: str, result: str) -> None:
    """The products of attention layers, without tf2onnx's reshapes, which fail on empty tensors."""

    def letters(*where: bool) -> str:
        every = dict.fromkeys(left + right)
        return "".join(letter for letter in every if (letter in left, letter in right, letter in result) == where)

    def arranged(tensor: str, order: str, wanted: str) -> str:
        return tensor if order == wanted else op.Transpose(tensor, perm=[order.index(letter) for letter in wanted])

    batch, inner = letters(True, True, True), letters(True, True, False)
    rows, columns = letters(True, False, True), letters(False, True, True)
    if not (rows and inner and columns) or len(left + right) != len(rows + columns + 2 * (batch + inner)):
        return
    weights = dict(zip(right, op.graph.get_shape(op.inputs[1]) or [-1] * len(right), strict=True))
    plain = len(rows + inner + columns) == 3
    if not plain and (batch or min(weights.values()) < 1):
        return
    first = arranged(op.inputs[0], left, batch + rows + inner)
    second = arranged(op.inputs[1], right, batch + inner + columns)
    if plain:
        product = op.MatMul(first, second)
    else:  # a projection to or from several heads
        kept, depth = [0] * len(rows), math.prod(weights[letter] for letter in inner)
        product = op.MatMul(op.Reshape(first, [*kept, depth]), op.Reshape(second, [depth, -1]))
        product = op.Reshape(product, [*kept, *(weights[letter] for letter in columns)])
    op.finish(arranged(product, batch + rows + columns, result))


CORRECTIONS: dict[str, Correction] = {"Einsum": _einsum}
