import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from willfit.cards import parse_size
from willfit.cards.sizes import size_argument
from willfit.errors import UsageError

MIB = 1 << 20
GIB = 1 << 30
seeded = settings(derandomize=True, database=None, deadline=None)


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("8GB", 8 * GIB),
        (" 8 gb ", 8 * GIB),
        ("8G", 8 * GIB),
        ("8Gi", 8 * GIB),
        ("8\N{NO-BREAK SPACE}GB", 8 * GIB),
        ("7.8 GiB", 78 * GIB // 10),
        (".5GB", GIB // 2),
        ("1331MB", 1331 * MIB),
        ("1,331 MiB", 1331 * MIB),
        ("512KB", MIB // 2),
        ("1TB", 1024 * GIB),
        ("1024TB", 1 << 50),
        ("8318222336", 8318222336),
        ("8318222336B", 8318222336),
        ("8,318,222,336 bytes", 8318222336),
        ("8B", 8),
        ("0", 0),
        ("0GB", 0),
    ],
)
def test_sizes(text: str, size: int) -> None:
    assert parse_size(text) == size


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("8", "no unit.*8GB"),
        ("7.8", r"no unit.*7\.8GB"),
        ("8192", "no unit.*8192MB"),
        ("-1GB", "negative"),
        ("7,8GB", r"decimal comma.*7\.8GB"),
        ("0,500GB", "decimal comma"),
        ("1025TB", "over 1 PiB"),
        pytest.param("9" * 5000, "over 1 PiB", id="very long"),
        ("1.5B", "whole number"),
        *((text, "not a size") for text in ("", "GB", "nan", "inf", "1e9", "8XB", "8 8GB", "50%")),
    ],
)
def test_refusals_say_why(text: str, message: str) -> None:
    with pytest.raises(UsageError, match=message):
        parse_size(text)


@seeded
@given(
    number=st.integers(0, 1 << 20),
    prefix=st.sampled_from([("K", 1024), ("M", MIB), ("G", GIB)]),
    suffix=st.sampled_from(["", "B", "iB"]),
    grouping=st.sampled_from(["", ","]),
    gap=st.sampled_from(["", " "]),
)
def test_every_spelling_is_binary(
    number: int, prefix: tuple[str, int], suffix: str, grouping: str, gap: str
) -> None:
    text = f"{number:{grouping}}{gap}{prefix[0]}{suffix}"
    assert parse_size(text) == parse_size(text.lower()) == number * prefix[1]


@seeded
@given(st.integers(MIB, 1 << 50))
def test_bytes_are_exact(size: int) -> None:
    assert parse_size(str(size)) == parse_size(size_argument(size)) == size


@pytest.mark.parametrize("text", ["8GiB", "7.8GiB", "1331MiB", "600MiB", "1048577B"])
def test_a_suggested_command_has_sizes_as_people_type_them(text: str) -> None:
    assert size_argument(parse_size(text)) == text


@seeded
@given(st.text() | st.text("0123456789.,- GMiBe", max_size=12))
def test_any_text_is_a_size_or_a_usage_error(text: str) -> None:
    try:
        size = parse_size(text)
    except UsageError:
        return
    assert 0 <= size <= 1 << 50
