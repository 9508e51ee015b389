import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from trtkit.padding.sizes import Algebra, Size, Unknown


class Numbers:
    """Stands where the ONNX ops would, and computes."""

    def value(self, number):
        return number

    def node(self, op_type, a, b):
        return {"Min": min(a, b), "Max": max(a, b), "Mul": a * b, "Add": a + b, "Div": b and int(a / b)}[op_type]

    def __getattr__(self, op_type):
        return lambda a, b: self.node(op_type, a, b)


steps = st.lists(st.tuples(st.sampled_from(["+", "-", "min", "max", "*", "/"]), *[st.integers(0, 20)] * 2), max_size=8)


@settings(max_examples=300)
@given(steps, st.integers(0, 9), st.integers(0, 9), st.integers(0, 5))
def test_what_is_proved_of_sizes_holds(steps, rows, found, few):
    algebra = Algebra()
    by_shape = Size.of(Unknown(lambda _: rows, low=0))
    by_data = Size.of(Unknown(lambda _: min(found, rows), 0, by_data=True, capacity=by_shape, at_most=(by_shape,)))
    known = [
        (by_shape, rows),
        (by_data, min(found, rows)),
        (Size.of(Unknown(lambda _: few, 0, 5, True)), few),
        (Size(3), 3),
    ]
    for step, i, j in steps:
        (a, x), (b, y) = known[i % len(known)], known[j % len(known)]
        if step == "/":
            known += [(algebra.divide(a, b), int(x / y))] if y else []
        elif step in "+-":
            known.append((a + b, x + y) if step == "+" else (a - b, x - y))
        else:
            known.append(
                (algebra.product([a, b]), x * y)
                if step == "*"
                else (getattr(algebra, step)(a, b), {"min": min, "max": max}[step](x, y))
            )
    for size, number in known:
        assert size.low <= size.value(Numbers()) == number <= size.high
        assert size.capacity is None or (not size.capacity.by_data and size.capacity.value(Numbers()) >= number)
    for (a, x), (b, y) in itertools.product(known, repeat=2):
        assert x <= y or not a.at_most(b)
