"""One short file a dataset: its format, its fields and its fixed load steps."""

from pipelines.datasets.anime import AnimeFaces, AnimeTags
from pipelines.datasets.base import Dataset
from pipelines.datasets.cifar import Cifar
from pipelines.datasets.degraded import Degraded
from pipelines.datasets.edof_pairs import EdofPairs
from pipelines.datasets.fonts import Fonts
from pipelines.datasets.image_boxes import ImageBoxes
from pipelines.datasets.image_folder import ImageFolder
from pipelines.datasets.image_list import ImageList
from pipelines.datasets.image_masks import ImageMasks, Satellite
from pipelines.datasets.image_pairs import ImagePairs
from pipelines.datasets.image_shards import ImageShards
from pipelines.datasets.image_table import ImageTable
from pipelines.datasets.landmarks import Landmarks
from pipelines.datasets.load_steps import Resize
from pipelines.datasets.source import Source

__all__ = [
    "AnimeFaces",
    "AnimeTags",
    "Cifar",
    "Dataset",
    "Degraded",
    "EdofPairs",
    "Fonts",
    "ImageBoxes",
    "ImageFolder",
    "ImageList",
    "ImageMasks",
    "ImagePairs",
    "ImageShards",
    "ImageTable",
    "Landmarks",
    "Resize",
    "Satellite",
    "Source",
]
