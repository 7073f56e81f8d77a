"""Our .proto files, held against NICo's own contract."""

import subprocess
import sys
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool

from fleetmend import nico_schema
from fleetmend.nico_schema import COMPILED, METHODS, SERVICE, message
from tests.activities.providers.nico import scripted

Field = descriptor_pb2.FieldDescriptorProto
RETIRED = "NmxmBrowse"  # it was gone by the release that the contract describes
FILES = [file for file in COMPILED.file if file.package != "google.protobuf"]
OURS = [f"{file.package}.{each.name}" for file in FILES for each in file.message_type if RETIRED not in each.name]
ENUMS = {f"{file.package}.{enum.name}": enum.value for file in FILES for enum in file.enum_type} | {
    enum.full_name: enum.values for name in OURS for enum in message(name).DESCRIPTOR.enum_types
}


@pytest.fixture(scope="module")
def contract():
    return scripted.contract()


def as_the_contract_puts_it(field):
    group = field.containing_oneof.name if field.containing_oneof else None
    optional = group == f"_{field.name}"
    named = field.message_type or field.enum_type
    return {
        "number": field.number,
        "type": named.full_name if named else Field.Type.Name(field.type).removeprefix("TYPE_").lower(),
        "label": "repeated" if field.is_repeated else "optional" if optional else "singular",
        "oneof": None if optional else group,
    }


def test_what_is_shipped_was_compiled_from_the_proto_files_as_they_are_now(tmp_path):
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", f"--descriptor_set_out={tmp_path / 'fresh'}"]
    subprocess.run([*protoc, "--include_imports", "forge.proto"], cwd=Path(nico_schema.__file__).parent, check=True)

    fresh = descriptor_pb2.FileDescriptorSet.FromString((tmp_path / "fresh").read_bytes())
    assert fresh == COMPILED, "Run scripts/nico-schema."


def test_every_method_is_nicos_and_open_to_an_admin(contract):
    assert contract["service"] == SERVICE
    for name, types in METHODS.items():
        if name == RETIRED:
            continue
        theirs = contract["methods"][name]
        assert types == (theirs["request"], theirs["response"])
        assert {"ForgeAdminCLI", "Anonymous"} & set(theirs["principals"]), name
        assert theirs["effect"] != "destructive"


def test_every_field_has_nicos_number_type_and_presence(contract):
    for name in OURS:
        theirs = {field["name"]: field for field in contract["messages"][name]["fields"]}
        for field in message(name).DESCRIPTOR.fields:
            ours = as_the_contract_puts_it(field)
            assert ours == {key: theirs[field.name].get(key) for key in ours}, field.full_name


def test_every_enum_value_has_nicos_number(contract):
    for name, values in ENUMS.items():
        theirs = contract["enums"][name]
        ours = {value.name: value.number for value in values}
        assert theirs["values"].items() <= ours.items() <= (theirs["values"] | theirs.get("later_values", {})).items()


def test_every_field_that_moved_is_there_in_both_places(contract):
    machine = message("forge.Machine").DESCRIPTOR
    for field in contract["messages"]["forge.Machine"]["fields"]:
        if field["name"] in machine.fields_by_name and "later_moved_to" in field:
            parent, name = field["later_moved_to"].split(".")
            assert name in machine.fields_by_name[parent].message_type.fields_by_name


def test_every_method_has_its_classes():
    for types in METHODS.values():
        assert [message(name).DESCRIPTOR.full_name for name in types] == list(types)


def test_force_delete_and_the_tenants_user_data_cannot_even_be_spelled():
    assert not [name for name in (*METHODS, *OURS) if "delete" in name.lower()]
    assert "os" not in message("forge.InstanceConfig").DESCRIPTOR.fields_by_name


def test_a_program_with_nicos_generated_code_gets_no_clash_of_names():
    message("forge.Machine")

    with pytest.raises(KeyError):
        descriptor_pool.Default().FindMessageTypeByName("forge.Machine")
