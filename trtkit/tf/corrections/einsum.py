"""Einsum."""

from __future__ import annotations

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
    """A batch of matrix products, as in attention, needs none of tf2onnx's reshapes, which fail on empty tensors."""

    def letters(*where: bool) -> str:
        every = dict.fromkeys(left + right)
        return "".join(letter for letter in every if (letter in left, letter in right, letter in result) == where)

    def arranged(tensor: str, order: str, wanted: str) -> str:
        return tensor if order == wanted else op.Transpose(tensor, perm=[order.index(letter) for letter in wanted])

    batch, inner = letters(True, True, True), letters(True, True, False)
    rows, columns = letters(True, False, True), letters(False, True, True)
    if len(rows) == len(inner) == len(columns) == 1 and len(left) == len(right) == len(batch) + 2:
        first, second = op.inputs
        product = op.MatMul(
            arranged(first, left, batch + rows + inner), arranged(second, right, batch + inner + columns)
        )
        op.finish(arranged(product, batch + rows + columns, result))


CORRECTIONS: dict[str, Correction] = {"Einsum": _einsum}
