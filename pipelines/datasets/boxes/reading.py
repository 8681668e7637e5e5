"""From a root to a table of annotated images: which format, which images and which splits."""

import os
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from pipelines.core.errors import DataError, UserError, collecting, report, warn
from pipelines.core.names import SPLITS, some, split_in, split_named
from pipelines.datasets.annotations.classes import one_spelling, ordered_classes
from pipelines.datasets.base import Dataset
from pipelines.datasets.boxes import coco, labelme, table, voc, yolo
from pipelines.datasets.boxes.base import Annotated, scaled
from pipelines.datasets.boxes.tree import Tree, split_of, stem_of
from pipelines.datasets.examples import Examples, text_column, texts

FORMATS: dict[str, Any] = {
    "coco": coco,
    "yolo": yolo,
    "voc": voc,
    "labelme": labelme,
    "table": table,
}


@dataclass(frozen=True, kw_only=True)
class AnnotatedImages(Dataset):
    """conf/dataset/_annotated.yaml explains the options."""

    format: Literal["coco", "yolo", "voc", "labelme", "table"] | None = None
    annotations: Path | list[Path] | None = None
    unannotated: Literal["empty", "skip"] | None = None
    stated_size: Literal["scale", "ignore"] | None = None
    box_format: table.BoxFormat | None = None
    label_column: str | None = None

    def annotated(self, root: Path) -> tuple[Examples, list[Annotated], list[str]] | None:
        """The table, each row's annotation, and the classes. None if the root has no such files."""
        tree = self._tree(root)
        kinds = [self.format] if self.format else FORMATS
        if not (files := {kind: own for kind in kinds if (own := FORMATS[kind].files(tree))}):
            return None
        if len(files) > 1:
            both = " and ".join(f"{FORMATS[k].TITLE} ({own[0]})" for k, own in files.items())
            raise UserError(f"{root} has {both}. Choose with dataset.format={' or '.join(files)}.")
        [(kind, names)] = files.items()
        options = (self.box_format, self.group_column, self.label_column) if kind == "table" else ()
        found, classes, about = FORMATS[kind].read(tree, names, *options)
        if kind != "coco":  # which lists the images that have no objects too
            found += _without_annotation(
                tree, found, self.unannotated or "empty" * (kind == "yolo")
            )
        if self.unannotated == "skip":
            found = [each for each in found if (each.shapes if kind == "coco" else each.where)]
        if self.stated_size:
            found = list(map(scaled, found)) if self.stated_size == "scale" else found
            found = [replace(each, size=(0, 0)) for each in found]
        found = _with_splits(tree, found)
        images = texts([each.image for each in found])
        examples = Examples(
            root=root,
            layout=FORMATS[kind].TITLE + about,
            names=images,
            splits=texts([each.split for each in found]),
            files=(images,),
            columns={"path": text_column(images)},
            groups=_groups(found, self.group_column),
            places=(
                texts([k.where or str(root / k.image) for k in found]),
                np.full(len(found), ""),
            ),
        )
        return examples, found, self._box_classes(root, found, list(classes))

    def none_found(self, root: Path) -> UserError:
        formats = some([each.TITLE for key, each in FORMATS.items() if self.format in (None, key)])
        told = f"{root} has no boxes beside its images. It needs one of: {formats}."
        is_cvat = (root / "annotations.xml").exists()
        mend = " Export CVAT's own XML as COCO." if is_cvat else table.lacking(self._tree(root))
        return UserError(told + mend)

    def _tree(self, root: Path) -> Tree:
        given = self.annotations or []
        return Tree(root, given if isinstance(given, list) else [given])

    def _box_classes(self, root: Path, found: list[Annotated], stated: list[str]) -> list[str]:
        used = ordered_classes((shape.label for each in found for shape in each.shapes), None)
        names = list(dict.fromkeys([*stated, *used]))
        chosen = one_spelling(names, self.similar_classes, root)
        for each in found if chosen else ():
            each.shapes = [shape._replace(label=chosen[shape.label]) for shape in each.shapes]
        return [name for name in names if chosen.get(name, name) == name]


def boxes_in(root: Path) -> str:
    """A sentence for a dataset that cannot use them, if the root holds any."""
    with suppress(UserError, OSError), collecting():
        tree = Tree(root, [])
        for each in (each for each in FORMATS.values() if each.files(tree)):
            return f"{root} holds boxes, in {each.TITLE}. Use dataset=image_boxes."
    return ""


def _groups(found: list[Annotated], column: str | None) -> np.ndarray | None:
    """A table's column, or else the photograph that Roboflow's augmented copies are of."""
    if any(each.group for each in found):
        return texts([each.group or (each.image if not each.shapes else "") for each in found])
    originals = [f"{each.split} {each.image.partition('.rf.')[0]}" for each in found]
    return texts(originals) if not column and len({*originals}) < len(found) else None


def _without_annotation(tree: Tree, found: list[Annotated], wish: str) -> list[Annotated]:
    """Beside annotated ones. Tools write no file for an empty image, nor for one unseen."""
    known = {each.image for each in found}
    folders, stems = set(map(os.path.dirname, known)), {os.path.splitext(each)[0] for each in known}
    others = [name for name in tree.images if os.path.splitext(name)[0] not in stems]
    beside = [name for name in others if os.path.dirname(name) in folders]
    for folder, count in Counter(map(os.path.dirname, others)).items():
        if folder not in folders and split_of(f"{folder}/"):
            cause = f"not used: none of its {count:,} image(s) is annotated."
            warn(cause, kind="unlabelled", where=tree.root / folder)
    if beside and not wish:
        cause = f"{len(beside):,} image(s) have no annotation, such as {some(beside, 3)}."
        if 4 * len(beside) > len(known):
            mend = "Set dataset.unannotated=empty if they show no objects, or else skip."
            report(DataError(f"{cause} {mend}", kind="unlabelled", where=tree.root))
        else:
            mend = "They count as showing no objects; dataset.unannotated=skip leaves them out."
            warn(f"{cause} {mend}", kind="unlabelled", where=tree.root)
    # Those in a folder of one split belong to it.
    splits = defaultdict(set)
    for each in found:
        splits[os.path.dirname(each.image)].add(each.split)
    only = {folder: own.pop() for folder, own in splits.items() if len(own) == 1}
    return [Annotated(name, "", split=only.get(os.path.dirname(name))) for name in beside]


def _with_splits(tree: Tree, found: list[Annotated]) -> list[Annotated]:
    """As the annotations say, or lists such as ImageSets/Main/train.txt, or the folders."""
    listed = _lists(tree) if any(each.split is None for each in found) else {}
    placed, unused = [], []
    for each in found:
        by_folder = split_of(each.image) or split_of(each.where.removeprefix(f"{tree.root}/"))
        splits = [each.split] if each.split else [k for k in listed if each.image in listed[k]]
        splits = splits or (
            [] if "train" in listed and by_folder in (None, *listed) else [by_folder or "train"]
        )
        placed += [replace(each, split=split) for split in splits]
        unused += [each.image] * bool(each.where and not splits)
    if unused:
        cause = f"not used, as no list of a split has them: {some(unused, 3)}."
        warn(cause, kind="unused file", where=tree.root)
    seen: dict[tuple[str | None, str], Annotated] = {}
    for each in placed:
        if (other := seen.setdefault((each.split, each.image), each)) is not each:
            cause = f"{other.where} annotates {each.image} too. Remove one."
            report(DataError(cause, kind="unmatched file", where=each.where))
    labelled = {each.split for each in placed if each.where}
    placed = [each for each in seen.values() if each.split in labelled]
    placed = [replace(each, split="train") for each in placed] if len(labelled) == 1 else placed
    return sorted(placed, key=lambda each: (SPLITS.index(str(each.split)), each.image))


def _lists(tree: Tree) -> dict[str, set[str]]:
    """Those called train.txt and so on; if there are none, such as Darknet's 2007_train.txt."""
    names = [name for name in tree.others if name.endswith(".txt") and not tree.has_stem(name)]
    names = [k for k in names if "ImageSets/" not in k or k.split("/")[-2] in ("Main", "ImageSets")]
    lists = defaultdict(list)
    for name in names:
        lists["trainval" if stem_of(name) == "trainval" else split_named(stem_of(name))].append(
            name
        )
    for name in lists.pop(None, []) if not (lists["train"] or lists["trainval"]) else ():
        if (split := split_in(stem_of(name))) and tree.starts_with_an_image(name):
            lists[split].append(name)
    chosen = {split: lists[split] for split in SPLITS} | {
        "train": lists["train"] or lists["trainval"]
    }
    found = {k: {image for name in own for image in tree.listed(name)} for k, own in chosen.items()}
    found["train"] -= set() if lists["train"] else found["val"]
    return {split: images for split, images in found.items() if images}
