"""Reading and writing the tf.train.Example inside a TFRecord, without TensorFlow."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.message import DecodeError

from pipelines.core import DataError

# This is TensorFlow's example.proto, as a descriptor in text form. `label: 3` means repeated.
LIST_TEMPLATE = (
    "message_type {{ name: '{}List' field {{ name: 'value' number: 1 label: 3 type: {} }} }}"
)
SCHEMA = f"""
name: 'example.proto' syntax: 'proto3'
{LIST_TEMPLATE.format("Bytes", "TYPE_BYTES")}
{LIST_TEMPLATE.format("Float", "TYPE_FLOAT")}
{LIST_TEMPLATE.format("Int64", "TYPE_INT64")}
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
ExampleProto: Any = message_factory.GetMessageClass(_pool.FindMessageTypeByName("Example"))


class ExampleFeatures:
    """The features of one serialized tf.train.Example.

    An invalid payload raises a `DataError`, and so does asking for a required feature it lacks.
    """

    def __init__(self, payload: bytes) -> None:
        """Parse one serialized tf.train.Example. Raise a `DataError` if it is not one."""
        try:
            self.features = ExampleProto.FromString(payload).features.feature
        except DecodeError as error:
            raise DataError("it is not a tf.train.Example.", kind="bad record") from error

    def get_bytes(self, name: str) -> bytes:
        """Return the first value of a required bytes feature."""
        return bytes(self._require_values(name, "bytes_list")[0])

    def get_text(self, name: str) -> str:
        """Return the first value of a bytes feature as text, or "" if the feature is absent."""
        return self.get_bytes(name).decode(errors="replace") if name in self.features else ""

    def get_integer(self, name: str) -> int:
        """Return the first value of a required int64 feature."""
        return int(self._require_values(name, "int64_list")[0])

    def get_label(self, name: str) -> str:
        """Return a feature's class number or class name as text, or "" if the feature is absent.

        Raise a `DataError` if the feature has several numbers.
        """
        if name not in self.features:
            return ""
        numbers = self.features[name].int64_list.value
        if len(numbers) > 1:
            raise DataError(f"{name} has {len(numbers)} values, not one class.", kind="bad record")
        return str(self.get_integer(name)) if numbers else self.get_text(name)

    def get_floats(self, name: str) -> np.ndarray:
        """Return all the values of a required float feature, as float32."""
        return np.array(self._require_values(name, "float_list"), np.float32)

    def _require_values(self, name: str, list_type: str) -> Any:
        """Return a feature's values of one type, or raise a `DataError` that lists the features."""
        if name in self.features:
            values = getattr(self.features[name], list_type).value
            if values:
                return values

        available = ", ".join(
            f"{key} ({feature.WhichOneof('kind')})"
            for key, feature in sorted(self.features.items())
        )
        raise DataError(f"it has no {name} ({list_type}). It has: {available}.", kind="bad record")


def encode_example(values: Mapping[str, bytes | str | int | list[float]]) -> bytes:
    """Return a serialized tf.train.Example with these features. Equal values give equal bytes."""
    example = ExampleProto()
    for name, value in values.items():
        feature = example.features.feature[name]
        if isinstance(value, int):
            feature.int64_list.value.append(value)
        elif isinstance(value, list):
            feature.float_list.value.extend(value)
        else:
            feature.bytes_list.value.append(value.encode() if isinstance(value, str) else value)
    return bytes(example.SerializeToString(deterministic=True))
