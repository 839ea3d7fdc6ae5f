import pytest
from numpy.testing import assert_allclose

from oceanverify.cf import conversion


@pytest.mark.parametrize(
    ("source", "target", "scale"),
    [
        ("mol/(m2 s)", "mmol/(m2 d)", 8.64e7),
        ("mg / (m^3 * day)", "mg m-3 h-1", 1 / 24),
        ("m (above geoid)", "cm", 100),
        ("cm/(s) (true)", "m s-1", 0.01),
    ],
)
def test_brackets_hold_a_divisor_or_a_remark(source, target, scale):
    assert_allclose(conversion(source, target), (scale, 0))


@pytest.mark.parametrize(
    ("source", "target"), [("mg/(m3 d)", "mg/(m2 d)"), ("g/(m/s)", "g"), ("10 m", "m")]
)
def test_no_part_of_a_unit_is_ignored(source, target):
    with pytest.raises(ValueError, match="cannot be converted"):
        conversion(source, target)
