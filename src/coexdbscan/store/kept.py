"""Which of a window's clusters a selection keeps."""

import zlib
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Kept(NamedTuple):
    """Every task carries this, so it takes at most a bit for each cluster."""

    stored: int  # how many clusters the window has without the selection
    packed: bytes

    @classmethod
    def of(cls, mask: NDArray[np.bool_]) -> "Kept":
        return cls(len(mask), zlib.compress(np.packbits(mask).tobytes(), 1))

    def mask(self) -> NDArray[np.bool_]:
        """Whether each label is kept."""
        bits = np.frombuffer(zlib.decompress(self.packed), np.uint8)
        return np.unpackbits(bits, count=self.stored).view(bool)

    def hides(self, labels: NDArray[np.int32]) -> NDArray[np.bool_]:
        """Whether each stored label is that of a cluster which now counts as noise."""
        return np.append(False, ~self.mask()).take(labels + 1, mode="clip")
