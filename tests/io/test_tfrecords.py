"""Reading and writing TFRecord files, including damaged and compressed ones."""

import numpy as np
import pytest
import tensorflow as tf

from pipelines import DataError
from pipelines.io import tfrecords
from tests import making

RECORDS = [b"first", b"ends in nuls\0\0\0\0\0", making.noise(40).tobytes(), b"last"]
ENDS = np.cumsum([len(record) + 16 for record in RECORDS])


def read(path, max_bytes=1000):
    """Each record, or None where it is bad."""

    def record(file, number):
        try:
            return file[number]
        except DataError:
            return None

    file = tfrecords.RecordFile(path, max_bytes)
    return [record(file, number) for number in range(len(file))]


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_reads_what_tensorflow_writes(tmp_path, compression):
    assert read(making.tfrecords(tmp_path / "a", RECORDS, compression)) == RECORDS


def test_tensorflow_reads_what_we_write(tmp_path):
    (tmp_path / "a").write_bytes(b"".join(map(tfrecords.encode_tfrecord, RECORDS)))
    assert list(tf.data.TFRecordDataset(str(tmp_path / "a")).as_numpy_iterator()) == RECORDS


def test_a_length_that_looks_like_gzip_is_not_decompressed(tmp_path):
    record = bytes(0x8B1F)
    assert read(making.tfrecords(tmp_path / "a", [record]), max_bytes=1 << 20) == [record]


def test_a_changed_byte_loses_only_its_own_record(tmp_path):
    clean = making.tfrecords(tmp_path / "clean", RECORDS).read_bytes()
    random = np.random.default_rng(0)
    for place in range(len(clean)):
        changed = bytearray(clean)
        changed[place] ^= random.integers(1, 256)
        (tmp_path / str(place)).write_bytes(changed)
        hit = np.searchsorted(ENDS, place, "right")
        assert read(tmp_path / str(place)) == [*RECORDS[:hit], None, *RECORDS[hit + 1 :]]


def test_truncation_keeps_the_complete_records_and_flags_the_rest(tmp_path):
    clean = making.tfrecords(tmp_path / "clean", RECORDS).read_bytes()
    for length in range(1, len(clean)):
        (tmp_path / str(length)).write_bytes(clean[:length])
        whole = RECORDS[: np.searchsorted(ENDS, length, "right")]
        assert read(tmp_path / str(length)) == whole + ([] if length in ENDS else [None])


def test_damaged_gzip_gives_correct_records_and_flags_any_loss(tmp_path):
    clean = making.tfrecords(tmp_path / "clean", RECORDS, "GZIP").read_bytes()
    cuts = [clean[:length] for length in range(len(clean))]
    changes = [clean[:i] + bytes([clean[i] ^ 0x55]) + clean[i + 1 :] for i in range(len(clean))]
    for number, content in enumerate(cuts + changes):
        (tmp_path / str(number)).write_bytes(content)
        found = read(tmp_path / str(number))
        assert found == RECORDS or None in found
        assert [r for r in found if r] == [r for r in RECORDS if r in found]
    assert read(tmp_path / str(len(clean) - 1)) == [*RECORDS, None]


def test_the_index_is_built_once_and_rebuilt_when_the_file_changes(tmp_path, own_cache):
    path = making.tfrecords(tmp_path / "a", RECORDS)
    assert read(path) == read(path)
    assert len(list(own_cache.glob("indexes/*/offsets.npy"))) == 1
    assert read(making.tfrecords(path, RECORDS[::-1])) == RECORDS[::-1]


def test_a_record_over_the_limit_is_rejected(tmp_path):
    with pytest.raises(DataError, match="max_record_bytes"):
        tfrecords.RecordFile(making.tfrecords(tmp_path / "a", RECORDS), max_bytes=20)[2]
