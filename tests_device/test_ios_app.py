"""The whole iOS project's syntax, fields and references. test_swift.py runs the portable part."""

import json
import re
from xml.etree import ElementTree

import openstep_plist
import pytest
import tree_sitter_swift
from coremltools.proto import Model_pb2
from tree_sitter import Language, Parser

from pocketbench import manifest, races
from pocketrank.apps import write_app
from tools import REPOSITORY

PROJECT = REPOSITORY / "ios_demo"
SOURCES = sorted(PROJECT.rglob("*.swift"))
PARSER = Parser(Language(tree_sitter_swift.language()))
SCALARS = {"integer": "Int", "number": "Double", "string": "String", "boolean": "Bool"}


def structs(protocol):
    """The fields and types of each Swift struct that conforms to `protocol`."""
    text = "".join(source.read_text() for source in SOURCES)
    return {
        name: {
            re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", key): kind
            for key, kind in re.findall(r"(?:let|var) (\w+): (.+)", body)
        }
        for name, body in re.findall(rf"struct (\w+): {protocol} {{(.+?)}}", text, re.S)
    }


def swift_type(schema):
    if "anyOf" in schema:
        return f"{swift_type(schema['anyOf'][0])}?"
    if "$ref" in schema:
        return schema["$ref"].split("/")[-1]
    if schema["type"] == "array":
        return f"[{swift_type(schema['items'])}]"
    return SCALARS[schema["type"]]


@pytest.mark.parametrize("source", SOURCES, ids=lambda source: source.name)
def test_the_syntax(source):
    assert not PARSER.parse(source.read_bytes()).root_node.has_error
    assert PARSER.parse(source.read_bytes() + b"\nfunc broken( {").root_node.has_error


@pytest.mark.parametrize(
    ("protocol", "module", "top"),
    [("Decodable", manifest, "Manifest"), ("Encodable", races, "SharedRaces")],
)
def test_swift_and_python_agree_on_every_field(protocol, module, top):
    found = structs(protocol)
    assert top in found
    for name, fields in found.items():
        schema = getattr(module, name).model_json_schema()
        assert fields == {key: swift_type(schema["properties"][key]) for key in fields}
        assert protocol == "Decodable" or set(schema["required"]) <= set(fields)


def test_a_written_project_holds_what_the_swift_reads(bundle, tmp_path):
    write_app("ios", bundle.path, tmp_path / "project")
    folder = tmp_path / "project/ModelBundle"
    written = json.loads((folder / "manifest.json").read_text())
    assert set(structs("Decodable")["Manifest"]) <= set(written)
    files = manifest.read_manifest(folder).files
    assert [(file.format, file.role) for file in files] == [
        ("coreml", "model"),
        ("coreml", "dense"),
    ]
    for file in files:
        # Core ML takes features by name, and the app has the names from the manifest.
        (spec,) = (folder / file.path).rglob("*.mlmodel")
        ports = Model_pb2.Model.FromString(spec.read_bytes()).description
        assert [port.name for port in ports.input] == [spec.name for spec in file.inputs]
        assert [port.name for port in ports.output] == [spec.name for spec in file.outputs]


def test_the_xcode_project_refers_only_to_what_exists():
    text = (PROJECT / "PocketrankDemo.xcodeproj/project.pbxproj").read_text()
    objects = openstep_plist.loads(text)["objects"]
    assert set(re.findall(r"\b[0-9A-F]{24}\b", text)) == set(objects)
    paths = {o["path"] for o in objects.values() if "path" in o and o["sourceTree"] == "<group>"}
    assert paths == {source.parent.name for source in SOURCES} | {"ModelBundle"}
    (scheme,) = PROJECT.rglob("*.xcscheme")
    for reference in ElementTree.parse(scheme).iter("BuildableReference"):
        assert objects[reference.get("BlueprintIdentifier")]["name"] == reference.get(
            "BlueprintName"
        )
