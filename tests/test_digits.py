import math

import pytest

from elsewise.base.digits import significant


@pytest.mark.parametrize(
    ("value", "text"),
    [(16057, "16100"), (-999.6, "-1000"), (0.12345, "0.123"), (2e12, "2e+12"), (math.inf, "inf")],
)
def test_thousands_have_no_exponent(value, text):
    assert significant(value, 3) == text
