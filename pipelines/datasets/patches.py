"""What datasets for dense prediction share: training on patches, validating on whole images."""

from collections.abc import Callable
from dataclasses import dataclass

from pipelines.core.schema import Size
from pipelines.datasets.base import Dataset, Side, as_size
from pipelines.transforms.framing import Frame


@dataclass(frozen=True, kw_only=True)
class PatchDataset(Dataset):
    antialias: bool = True
    size: Side = 64
    whole_images: bool = True

    def frame(self, first_size: Callable[[], Size]) -> Frame:
        return Frame(size=as_size(self.size), method=self.bilinear)

    def evaluation_frame(self, frame: Frame) -> Frame | None:
        return None if self.whole_images else frame
