import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesreg import InputError
from bayesreg.io import yaml_text
from bayesreg.io.yaml_text import dump_yaml, parse_yaml, read_yaml


def parse_data(text):
    return parse_yaml(text, "file.yaml").data


@pytest.mark.parametrize("header", ["", "%YAML 1.1\n---\n", "%YAML 1.2\n---\n"])
def test_scalars_follow_yaml_1_2_under_any_directive(header):
    values = parse_data(header + "[1e-3, 1.0e3, no, NO, off, yes, 010, 1:30, 2024-01-01, true, ~, ~ x, =]")
    assert values == [1e-3, 1e3, "no", "NO", "off", "yes", 10, "1:30", "2024-01-01", True, None, "~ x", "="]


def test_keys_keep_their_source_text():
    keys = ["no", "1", "007", "1.10", "true", "null", "2024-01-01"]
    assert list(parse_data("".join(f"{key}: 0\n" for key in keys))) == keys


def test_merge_key_precedence():
    text = "a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}"
    assert parse_data(text)["c"] == {"x": 3, "y": 1, "z": 2}


def test_alias_is_a_copy():
    values = parse_data("a: &a [1]\nb: *a")
    assert values["a"] == values["b"]
    assert values["a"] is not values["b"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na: 3", "line 3: The key 'a' is repeated; it is also on line 1"),
        ("a: &a {x: 1}\nb:\n  <<: *a\n  y: 1\n  y: 2", "line 5: The key 'y' is repeated"),
        ("1: a\n'1': b", "line 2: The key '1' is repeated"),
        ("a: 1\nb: !!python/object/apply:os.getcwd []", "line 2: The tag .* is not allowed"),
        ("a: !!int x", "line 1: Cannot read 'x'"),
        ("[a]: 1", "line 1: A key must be a name"),
        ("<<: 1", "line 1: `<<` takes a mapping"),
        ("a: 1\n---\nb: 2", "line 2: .*single document"),
        ("a:\n\tb: 1", "line 2: .*Indent with spaces"),
        ("a:\xa01\nb: 2", "Line 1 has a non-breaking space"),
        ("```yaml\na: 1\n```", "line 1: .*Remove the lines of back-quotes"),
        ("a: *nowhere", "line 1: .*undefined alias"),
        ("%YAML 1.3\n---\na: 1", "Not valid YAML"),
        ("formula: `a b` ~ x", "line 1: .*Put the whole formula in quotes"),
        ("formula: y ~ `item #2`", "line 1: The formula stops at 'y ~ `item'.*comment.*in quotes"),
        ("m: {formula: y ~ poly(x, 2)}", r"line 1: The formula stops at 'y ~ poly\(x'.*comma.*in quotes"),
        ("a: &a [*a]", "alias contains itself"),
        ("a: &a {<<: *a}", "alias contains itself"),
        ("[" * 5000, "more than 40 levels"),
        ("a: é".encode("cp1252"), "not YAML text in UTF-8"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_errors_name_the_file_and_the_cause(text, message):
    with pytest.raises(InputError, match=f"file.yaml.*{message}"):
        parse_data(text)


def test_comment_after_a_whole_formula_is_a_comment():
    assert parse_data("formula: y ~ log(`a (b`) # why")["formula"] == "y ~ log(`a (b`)"


@pytest.mark.parametrize("repeat", ["[*a{0}, *a{0}, *a{0}]", "{{<<: [*a{0}, *a{0}, *a{0}]}}"])
def test_aliases_cannot_expand_past_the_limit(repeat):
    lines = ["a0: &a0 {x: 1}", *(f"a{k + 1}: &a{k + 1} {repeat.format(k)}" for k in range(30))]
    with pytest.raises(InputError, match="more than 300,000 values"):
        parse_data("\n".join(lines))


def test_file_past_the_size_limit_or_absent_is_rejected(tmp_path):
    (tmp_path / "big.yaml").write_bytes(b"#" * (yaml_text.MAX_BYTES + 1))
    with pytest.raises(InputError, match="over 8,000,000 bytes"):
        read_yaml(tmp_path / "big.yaml")
    with pytest.raises(InputError, match=r"Cannot read .*absent\.yaml"):
        read_yaml(tmp_path / "absent.yaml")
    with pytest.raises(InputError, match="Expected the path"):
        read_yaml(None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_from_windows_read_the_same(tmp_path, encoding):
    (tmp_path / "a.yaml").write_bytes("a: é\r\nb: 1\r\n".encode(encoding))
    assert read_yaml(tmp_path / "a.yaml").data == {"a": "é", "b": 1}


def test_error_line_is_located_through_lists_and_merges():
    document = parse_yaml("a: &a\n  k: 1\nb:\n  - 0\n  - <<: *a\n    j: item #2", "f")
    assert str(document.make_error("Bad.", ("b", 1, "k"))) == "f, line 2: b.1.k: Bad."
    assert "line 6: b.1.j: Bad. YAML reads ' #'" in str(document.make_error("Bad.", ("b", 1, "j")))


TEXTS = st.text() | st.sampled_from(["no", "null", "true", "1", "1e3", "<<", "=", "~", "a: b", "a #b", "a "])
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXTS
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner), max_leaves=8)


@settings(max_examples=150)
@given(st.dictionaries(TEXTS, VALUES, min_size=1, max_size=4))
def test_dumped_yaml_round_trips(values):
    assert parse_data(dump_yaml(values).encode()) == values
