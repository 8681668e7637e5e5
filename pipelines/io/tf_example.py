"""The tf.train.Example inside a record, without TensorFlow."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.message import DecodeError

from pipelines.core import DataError

LIST = "message_type {{ name: '{}List' field {{ name: 'value' number: 1 label: 3 type: {} }} }}"
SCHEMA = f"""
name: 'example.proto' syntax: 'proto3'
{LIST.format("Bytes", "TYPE_BYTES")}
{LIST.format("Float", "TYPE_FLOAT")}
{LIST.format("Int64", "TYPE_INT64")}
message_type {{ name: 'Feature' oneof_decl {{ name: 'kind' }}
  field {{ name: 'bytes_list' number: 1 type_name: 'BytesList' oneof_index: 0 }}
  field {{ name: 'float_list' number: 2 type_name: 'FloatList' oneof_index: 0 }}
  field {{ name: 'int64_list' number: 3 type_name: 'Int64List' oneof_index: 0 }} }}
message_type {{ name: 'Features'
  field {{ name: 'feature' number: 1 label: 3 type_name: 'FeatureEntry' }}
  nested_type {{ name: 'FeatureEntry' options {{ map_entry: true }}
    field {{ name: 'key' number: 1 type: TYPE_STRING }}
    field {{ name: 'value' number: 2 type_name: 'Feature' }} }} }}
message_type {{ name: 'Example' field {{ name: 'features' number: 1 type_name: 'Features' }} }}
"""
_pool = descriptor_pool.DescriptorPool()
_pool.Add(text_format.Parse(SCHEMA, descriptor_pb2.FileDescriptorProto()))
Example: Any = message_factory.GetMessageClass(_pool.FindMessageTypeByName("Example"))


class Features:
    def __init__(self, payload: bytes) -> None:
        try:
            self.features = Example.FromString(payload).features.feature
        except DecodeError as error:
            raise DataError("it is not a tf.train.Example.", kind="bad record") from error

    def blob(self, name: str) -> bytes:
        return bytes(self._values(name, "bytes_list")[0])

    def text(self, name: str) -> str:
        """Empty where the feature is absent."""
        return self.blob(name).decode(errors="replace") if name in self.features else ""

    def integer(self, name: str) -> int:
        return int(self._values(name, "int64_list")[0])

    def label(self, name: str) -> str:
        """A number or a name. Empty where the feature is absent."""
        if name in self.features and len(values := self.features[name].int64_list.value) > 1:
            raise DataError(f"{name} has {len(values)} values, not one class.", kind="bad record")
        is_number = name in self.features and self.features[name].int64_list.value
        return str(self.integer(name)) if is_number else self.text(name)

    def floats(self, name: str) -> np.ndarray:
        return np.array(self._values(name, "float_list"), np.float32)

    def _values(self, name: str, kind: str) -> Any:
        if name in self.features and (values := getattr(self.features[name], kind).value):
            return values
        found = ", ".join(f"{k} ({v.WhichOneof('kind')})" for k, v in sorted(self.features.items()))
        raise DataError(f"it has no {name} ({kind}). It has: {found}.", kind="bad record")


def encode(values: Mapping[str, bytes | str | int | list[float]]) -> bytes:
    example = Example()
    for name, value in values.items():
        feature = example.features.feature[name]
        if isinstance(value, int):
            feature.int64_list.value.append(value)
        elif isinstance(value, list):
            feature.float_list.value.extend(value)
        else:
            feature.bytes_list.value.append(value.encode() if isinstance(value, str) else value)
    return bytes(example.SerializeToString(deterministic=True))
