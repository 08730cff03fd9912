"""Writes the package `runstead.v1` from the .proto files, whenever a wheel or an sdist is built."""

import re
import shutil
import tempfile
from importlib import resources
from pathlib import Path
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from grpc_tools import protoc
from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def compile_contract(contract: Path, source: Path) -> list[FileDescriptorProto]:
    with tempfile.TemporaryDirectory() as folder:
        descriptors = Path(folder, "descriptors")
        includes = [f"-I{contract}", f"-I{resources.files('grpc_tools') / '_proto'}"]
        outputs = [f"--python_out={source}", f"--pyi_out={source}", f"--descriptor_set_out={descriptors}"]
        files = sorted(map(str, contract.glob("runstead/v1/*.proto")))
        if protoc.main(["protoc", *includes, *outputs, *files]) != 0:
            raise RuntimeError("the .proto files did not compile")
        return list(FileDescriptorSet.FromString(descriptors.read_bytes()).file)


def exports(files: list[FileDescriptorProto]) -> str:
    """The source of `v1/__init__.py`."""
    lines = ['"""Every message, enum and enum value of the contract."""']
    for file in files:
        names = [message.name for message in file.message_type]
        names += [each.name for enum in file.enum_type for each in (enum, *enum.value)]
        lines += [f"from .{Path(file.name).stem}_pb2 import {name} as {name}" for name in names]
    return "\n".join(lines) + "\n"


def calls(files: list[FileDescriptorProto]) -> str:
    """The source of `v1/_methods.py`, with a method for each unary RPC that takes its request's fields."""
    methods = [method for file in files for service in file.service for method in service.method]
    lines = ["from runstead import _calls, v1"]
    for name, base, wrap in [("Calls", "Caller", "blocking"), ("AsyncCalls", "AsyncCaller", "awaitable")]:
        lines.append(f"class {name}(_calls.{base}):")
        for method in methods:
            if not (method.client_streaming or method.server_streaming):
                types = ", ".join(
                    f"v1.{full.split('.')[-1]}" for full in (method.input_type, method.output_type)
                )
                lines.append(
                    f"    {re.sub('(?<=.)(?=[A-Z])', '_', method.name).lower()} = _calls.{wrap}({types})"
                )
    return "\n".join(lines) + "\n"


class Hook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        contract = Path(self.root).parent
        source = Path(self.root, "src")
        package = source / "runstead" / "v1"
        # An sdist has the package, and not the .proto files.
        if not (contract / "runstead" / "v1" / "common.proto").exists() and package.exists():
            return
        shutil.rmtree(package, ignore_errors=True)
        files = compile_contract(contract, source)
        (package / "__init__.py").write_text(exports(files))
        (package / "_methods.py").write_text(calls(files))
