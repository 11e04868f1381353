"""Reading of YAML as plain data with line numbers for errors, and writing of plain data as YAML."""

import io
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.representer import SafeRepresenter
from ruamel.yaml.resolver import VersionedResolver

from bayesreg.errors import InputError

MAX_BYTES = 8_000_000
MAX_DEPTH = 40
MAX_VALUES = 300_000  # with every alias expanded

Keys = Sequence[str | int]

_TAG = "tag:yaml.org,2002:"
_TEXT_TAGS = {_TAG + name for name in ("str", "timestamp", "value", "merge")}  # all text in YAML 1.2
_VALUE_TAGS = {_TAG + name for name in ("null", "bool", "int", "float")}
_QUOTE_HINT = 'Put the whole formula in quotes: "y ~ ...".'
_TOO_DEEP = f"Values are nested more than {MAX_DEPTH} levels deep, or an alias contains itself."
_TOO_MANY = f"The file has more than {MAX_VALUES:,} values. A large matrix can be the path of a CSV file."


@dataclass(frozen=True)
class Document:
    """Plain data with its source file and node tree. `path` is None if the data is not from a file."""

    data: Any
    path: Path | None = None
    root: Node | None = None

    @property
    def directory(self) -> Path:
        """The directory that paths in the data are relative to."""
        return self.path.parent if self.path else Path()

    def get_value(self, keys: Keys) -> Any:
        """Return the value at the key path `keys`."""
        return reduce(getitem, keys, self.data)

    def make_error(self, reason: str, keys: Keys = ()) -> InputError:
        """Return an error for the value at the key path `keys`, with its file and line."""
        field = f"{'.'.join(map(str, keys))}: " if keys else ""
        if self.root is None:
            return InputError(f"{self.path}: {field}{reason}" if self.path else field + reason)
        node, line = self.root, self.root.start_mark.line
        for key in keys:
            if isinstance(node, MappingNode) and key in (entries := _Reader(self.path).read_entries(node, 0)):
                line, node = entries[str(key)][0].start_mark.line, entries[str(key)][1]
            elif isinstance(node, SequenceNode) and isinstance(key, int) and key < len(node.value):
                node = node.value[key]
                line = node.start_mark.line
        if re.match(r"[ \t]+#\S", _get_trailing_text(node)):
            reason += " YAML reads ' #' as the start of a comment; quote the value if that is part of it."
        return InputError(f"{self.path}, line {line + 1}: {field}{reason}")


def read_yaml(path: str | os.PathLike[str]) -> Document:
    """Read a file as YAML 1.2, except that every key is kept as its source text."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected the path of a YAML file, not {type(path).__name__}.")
    file = Path(os.path.expanduser(path))  # noqa: PTH111 (Path's raises for an unknown user)
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {file}: {getattr(error, 'strerror', error)}.") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{file} is over {MAX_BYTES:,} bytes. A large matrix can be the path of a CSV file.")
    if max(content.count(b","), content.count(b"\n")) > MAX_VALUES:  # parsing so many would take long
        raise InputError(f"{file}: {_TOO_MANY}")
    return parse_yaml(content, file)


def parse_yaml(content: bytes | str, file: Path) -> Document:
    """Parse `content` as `read_yaml` does. Error messages name `file` as its source."""
    reader = _Reader(file)
    try:
        root = reader.yaml.compose(content)
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        raise InputError(f"{file}, line {mark.line + 1}: {_describe_syntax_error(error, mark)}") from None
    except YAMLError as error:
        raise InputError(f"{file} is not YAML text in UTF-8: {str(error).splitlines()[0]}.") from None
    except (AssertionError, ValueError, OverflowError) as error:  # an unknown version, or a bad escape
        raise InputError(f"{file}: Not valid YAML: {error}.") from None
    return Document(None if root is None else reader.read_value(root, 0), file, root)


def dump_yaml(data: dict[str, Any]) -> str:
    """Return the YAML text that `read_yaml` reads as `data`."""
    if _count_values(data) > MAX_VALUES:
        raise InputError(_TOO_MANY)
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer, yaml.width, yaml.default_flow_style = _Representer, MAX_BYTES, None
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.dump(data, text := io.StringIO())
    return text.getvalue()


def _count_values(data: Any) -> int:
    if isinstance(data, dict):
        return 1 + sum(1 + _count_values(value) for value in data.values())
    return 1 + sum(map(_count_values, data)) if isinstance(data, list) else 1


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent(self, data: Any) -> None:
        root = self.represent_data(data)
        root.flow_style = False  # a line for each field, however few
        self.serializer.serialize(root)

    def serialize_string(self, text: str) -> ScalarNode:
        plain = re.fullmatch(r"[^\W\d][\w ~+*/|().-]*", text)
        return self.represent_scalar(_TAG + "str", text, style=None if plain else '"')


class _SourceInt(int):
    """An integer that keeps its text, for a field that expects a string: `output: 007`."""

    source_text: str


class _SourceFloat(float):
    """A float that keeps its text: `output: 2024.10`."""

    source_text: str


_Representer.add_representer(str, _Representer.serialize_string)
_Representer.add_representer(_SourceInt, lambda self, value: self.represent_int(int(value)))
_Representer.add_representer(_SourceFloat, lambda self, value: self.represent_float(float(value)))


class _Version12(VersionedResolver):
    """Ignores a `%YAML 1.1` header, under which `no` would be false and `1e-3` text."""

    @property
    def processing_version(self) -> tuple[int, int]:
        return 1, 2

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        # The library's patterns differ from the core schema, in which .5e3 is a float and 2024_01 is text.
        if kind is ScalarNode and re.fullmatch(r"[-+]?\.[0-9]+[eE][0-9]+", value):
            value = "0.0"
        elif kind is ScalarNode and "_" in value:
            value = "text"
        return super().resolve(kind, value, implicit)


def _describe_syntax_error(error: MarkedYAMLError, mark: Any) -> str:
    if isinstance(error, MaxDepthExceededError):
        return _TOO_DEEP
    reason = ", ".join(filter(None, (error.context, error.problem)))
    if error.context_mark and error.context_mark.line != mark.line:
        reason += f" (from line {error.context_mark.line + 1})"
    return f"Not valid YAML: {reason}.{_format_hint(mark)}"


def _format_hint(mark: Any) -> str:
    """Return advice on the usual cause of a syntax error at `mark`, or ""."""
    before, after = mark.buffer[: mark.pointer], mark.buffer[mark.pointer :]
    if after.startswith("\t"):
        return " Indent with spaces, not tabs."
    if after.startswith("```"):
        return " Remove the lines of back-quotes around the text."
    if space := re.search(r"(?m)(^ *|:)\xa0", mark.buffer):
        line = mark.buffer.count("\n", 0, space.start()) + 1
        return f" Line {line} has a non-breaking space where a plain one is needed."
    return f" {_QUOTE_HINT}" if "~" in before.rpartition("\n")[2] + after.partition("\n")[0] else ""


def _get_trailing_text(node: Node) -> str:
    """Return the source text that follows an unquoted scalar, or "" for any other node."""
    if not isinstance(node, ScalarNode) or node.style:
        return ""
    return str(node.end_mark.buffer[node.end_mark.pointer : node.end_mark.pointer + 80])


def _attach_source_text(value: Any, source_text: str) -> Any:
    if type(value) in (int, float):
        value = _SourceInt(value) if isinstance(value, int) else _SourceFloat(value)
        value.source_text = source_text
    return value


class _Reader:
    """Converts nodes to plain values that share no objects, and enforces `MAX_DEPTH` and `MAX_VALUES`."""

    def __init__(self, file: Path | None) -> None:
        self.file, self.remaining_count = file, MAX_VALUES
        self.yaml = YAML(typ="safe", pure=True)
        self.yaml.Resolver, self.yaml.max_depth = _Version12, MAX_DEPTH
        self.yaml.composer.warn_double_anchors = False

    def make_error(self, node: Node, reason: str) -> InputError:
        return InputError(f"{self.file}, line {node.start_mark.line + 1}: {reason}")

    def count_node(self, node: Node, depth: int) -> None:
        self.remaining_count -= 1
        if depth > MAX_DEPTH or self.remaining_count < 0:
            raise self.make_error(node, _TOO_DEEP if depth > MAX_DEPTH else _TOO_MANY)

    def read_value(self, node: Node, depth: int) -> Any:
        self.count_node(node, depth)
        if isinstance(node, MappingNode) and node.tag == _TAG + "map":
            entries = self.read_entries(node, depth)
            return {key: self.read_value(item, depth + 1) for key, (_, item) in entries.items()}
        if isinstance(node, SequenceNode) and node.tag == _TAG + "seq":
            return [self.read_value(item, depth + 1) for item in node.value]
        if isinstance(node, ScalarNode) and node.tag in _TEXT_TAGS:
            return self.read_text(node)
        if isinstance(node, ScalarNode) and node.tag in _VALUE_TAGS:
            try:
                return _attach_source_text(self.yaml.constructor.construct_object(node), node.value)
            except ValueError, LookupError:
                raise self.make_error(node, f"Cannot read {node.value!r:.60} as a value.") from None
        raise self.make_error(node, f"The tag {node.tag!r:.60} is not allowed; only plain values are.")

    def read_text(self, node: ScalarNode) -> str:
        """Return a string scalar. A formula that a comma or a comment has truncated is an error."""
        text: str = node.value
        end = re.match(r"[ \t]+#|,", _get_trailing_text(node)) if "~" in text else None
        unquoted = re.sub("`[^`]*`", "", text) if end else ""
        if end and ("`" in unquoted or unquoted.count("(") > unquoted.count(")")):
            cause = "ends a value at a comma inside {} or []" if end[0] == "," else "reads ' #' as a comment"
            raise self.make_error(node, f"The formula stops at {text!r}, because YAML {cause}. {_QUOTE_HINT}")
        return text

    def read_entries(self, node: MappingNode, depth: int) -> dict[str, tuple[Node, Node]]:
        """Return the key and value nodes of a mapping by key, including those that `<<` merges in."""
        own: dict[str, tuple[Node, Node]] = {}
        for key, item in node.value:
            self.count_node(key, depth)
            if not isinstance(key, ScalarNode):
                raise self.make_error(key, "A key must be a name, not a list or a mapping.")
            if key.value in own:
                first = own[key.value][0].start_mark.line + 1
                raise self.make_error(key, f"The key {key.value!r} is repeated; it is also on line {first}.")
            own[key.value] = key, item
        if "<<" not in own or own["<<"][0].tag != _TAG + "merge":
            return own
        sources, merged = own.pop("<<")[1], dict[str, tuple[Node, Node]]()
        for source in reversed(sources.value) if isinstance(sources, SequenceNode) else [sources]:
            self.count_node(source, depth)
            if not isinstance(source, MappingNode):
                raise self.make_error(source, "`<<` takes a mapping, or a list of mappings.")
            merged |= self.read_entries(source, depth + 1)
        return merged | own
