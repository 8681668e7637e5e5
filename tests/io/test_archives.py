"""Reading tars and zips as other programs write them."""

import io
import struct
import tarfile
import zipfile
import zlib

import numpy as np
import pytest

from pipelines import UserError
from tests import making
from tests.driving import column, load, read_whole

PLAIN = ("dataset.val_fraction=0", "dataset.size=8")


def grey(level):
    return making.encoded(np.full((8, 8), level, np.uint8))


def tar(path, *members):
    """Each is a name, then its bytes, or a link's type and target."""
    with tarfile.open(path, "w") as archive:
        for name, *content in members:
            member = tarfile.TarInfo(name)
            if content[1:]:
                member.type, member.linkname = content
                content = [b""]
            member.size = len(content[0])
            archive.addfile(member, io.BytesIO(content[0]))
    return path


def found(pipe):
    names = [pipe.schema.classes[at] for at in column(pipe, "train", "label")]
    return list(zip(names, read_whole(pipe, "train")["image"][:, 0, 0, 0].tolist(), strict=True))


def test_links_in_a_tar_resolve_only_to_its_own_members(tmp_path):
    members = [
        ("data/a/0.png", tarfile.SYMTYPE, "../../store/1.png"),
        ("data/b", tarfile.SYMTYPE, "../store"),
        ("store/1.png", grey(1)),
        ("store/2.png", grey(2)),
        ("data/a/3.png", tarfile.LNKTYPE, "store/2.png"),
        ("data/notes.txt", tarfile.SYMTYPE, str(tmp_path / "notes.txt")),
    ]
    pipe = load("image_folder", tar(tmp_path / "a.tar", *members) / "data", *PLAIN)
    assert found(pipe) == [("a", 1), ("a", 2), ("b", 1), ("b", 2)]
    assert not (pipe.data.root / "notes.txt").is_symlink()


@pytest.mark.parametrize("name", ["a/0.png", "b"])
def test_a_link_that_points_outside_the_tar_is_rejected(tmp_path, name):
    for target in (str(tmp_path), "../../.."):
        members = [(name, tarfile.SYMTYPE, target), (f"{name}/1.png", grey(1))]
        with pytest.raises(UserError, match="Pack it with tar --dereference"):
            load("image_folder", tar(tmp_path / "a.tar", *members), *PLAIN)
    assert not (tmp_path / "1.png").exists()


def test_a_shard_may_have_members_in_any_order_links_and_other_files(tmp_path):
    tar(
        tmp_path / "train-0.tar",
        *[("LICENSE", b"free"), ("info.json", b"[]"), ("./1.cls", b"7"), ("0.cls", b"5")],
        *[("0.png", grey(10)), ("1.png", grey(11)), ("2.png", tarfile.LNKTYPE, "0.png")],
        *[("2.cls", tarfile.SYMTYPE, "1.cls"), ("0.png", grey(12)), ("0.cls", b"5")],
    )
    assert found(load("image_shards", tmp_path, *PLAIN)) == [
        ("7", 11),
        ("5", 10),
        ("7", 10),
        ("5", 12),
    ]


@pytest.mark.parametrize(
    ("name", "encoding", "has_field"),
    [
        ("café", "cp437", False),
        ("café", "utf-8", False),
        ("кошка", "cp866", True),
        ("猫", "gbk", True),
    ],
)
def test_zip_member_names_from_windows_are_decoded(tmp_path, name, encoding, has_field):
    stand_in = "x" * len(name.encode(encoding))
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for folder, level in (("a", 1), (stand_in, 2)):
            for file, content in (("", b""), ("0.png", grey(level))):
                member, own = zipfile.ZipInfo(f"{folder}\\{file}"), f"{name}\\{file}"
                if has_field and folder == stand_in:
                    field = struct.pack("<BI", 1, zlib.crc32(own.encode(encoding))) + own.encode()
                    member.extra = struct.pack("<HH", 0x7075, len(field)) + field
                archive.writestr(member, content)
    content = buffer.getvalue().replace(f"{stand_in}\\".encode(), f"{name}\\".encode(encoding))
    (tmp_path / "a.zip").write_bytes(content)
    assert found(load("image_folder", tmp_path / "a.zip", *PLAIN)) == [("a", 1), (name, 2)]
