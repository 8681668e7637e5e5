"""The built-in datasets, one in each file. The code that they share is in `pipelines.data`."""

from pipelines.data.dataset import Dataset
from pipelines.data.load_steps import Resize
from pipelines.data.source import Source
from pipelines.datasets.anime_faces import AnimeFaces
from pipelines.datasets.anime_tags import AnimeTags
from pipelines.datasets.cifar import Cifar
from pipelines.datasets.degraded import Degraded
from pipelines.datasets.edof_pairs import EdofPairs
from pipelines.datasets.fonts import Fonts
from pipelines.datasets.image_boxes import ImageBoxes
from pipelines.datasets.image_folder import ImageFolder
from pipelines.datasets.image_instances import ImageInstances
from pipelines.datasets.image_list import ImageList
from pipelines.datasets.image_masks import ImageMasks
from pipelines.datasets.image_pairs import ImagePairs
from pipelines.datasets.image_shards import ImageShards
from pipelines.datasets.image_table import ImageTable
from pipelines.datasets.landmarks import Landmarks
from pipelines.datasets.satellite import Satellite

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
    "ImageInstances",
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
