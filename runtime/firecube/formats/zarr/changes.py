"""What a commit does to one array that grows."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from firecube.formats.zarr.boxes import Array, Box, Shape, coalesced
from firecube.formats.zarr.contributions import Claim, Contribution, layouts_of
from firecube.formats.zarr.encoding import Encoding
from firecube.formats.zarr.layout import Layout
from firecube.formats.zarr.pieces import PieceReader, Placed
from firecube.formats.zarr.placement import RelocatedArray
from firecube.formats.zarr.schema import Variable


@dataclass
class ArrayChange:
    """Its boxes have only the claim axes, of which time is the first."""

    name: str
    variable: Variable
    axes: tuple[int, ...]
    extent: Shape
    stored: RelocatedArray | None
    claims: list[Claim]
    is_timed: bool
    is_auxiliary: bool
    """It describes labels, as bounds do, and so outlives the data."""
    is_grid: bool
    """It would be part of the static grid, if the files were not stacked along it."""
    won: list[Claim] = field(default_factory=list)
    agreed: list[Claim] = field(default_factory=list)
    confirmed: set[Claim] = field(default_factory=set)
    """Those of `won` that only write the stored values again, so that other files keep their share in them."""
    emptied: list[Box] = field(default_factory=list)
    """Stored cells that become missing."""
    lacking: list[Box] = field(default_factory=list)
    """Cells that nothing is given for, at labels that have other data."""

    @property
    def whole(self) -> Box:
        return Box.whole(self.extent).only(self.axes)

    def expanded(self, box: Box) -> Box:
        """With the whole of all other axes."""
        origin, shape = [0] * len(self.extent), list(self.extent)
        for axis, start, size in zip(self.axes, *box, strict=True):
            origin[axis], shape[axis] = start, size
        return Box(tuple(origin), tuple(shape))

    def claimed_encodings(self) -> set[Encoding]:
        contributions = {claim.contribution for claim in self.claims}
        return {layout.encoding for layout in layouts_of(contributions, self.name)}

    def placed(self, claim: Claim, box: Box) -> Iterator[Placed]:
        """`box` has all axes."""
        return claim.contribution.placed(self.name, box, self.axes, claim.shift)

    def winning_pieces(self) -> Iterator[tuple[Contribution, Placed]]:
        """A block that spans several files of a contribution stays whole."""
        boxes: dict[tuple[Contribution, Shape], list[Box]] = defaultdict(list)
        for claim in self.won:
            boxes[claim.contribution, claim.shift].append(claim.box)
        for (contribution, shift), own in boxes.items():
            for box in coalesced(own):
                for placed in contribution.placed(self.name, self.expanded(box), self.axes, shift):
                    yield contribution, placed


type Side = Callable[[Box], Iterable[Placed]]


class ComparedBox(NamedTuple):
    box: Box
    left: Side
    right: Side


def read_pairs(
    pairs: Sequence[ComparedBox], layout: Layout, tile: Shape, reader: PieceReader, *, trust_ledger: bool = False
) -> Iterator[tuple[int, Box, Array, Array]]:
    """Both sides of each pair, tile by tile, so that no block is read twice. Sides with equal bytes are left out.

    Unless `trust_ledger`, published blocks are read all the same, which finds those that are damaged.
    """
    shares: dict[Shape, list[tuple[int, Box]]] = defaultdict(list)
    for index, pair in enumerate(pairs):
        for origin, share in pair.box.cells(tile):
            shares[origin].append((index, share))
    for origin in sorted(shares):
        for index, share in shares[origin]:
            left, right = list(pairs[index].left(share)), list(pairs[index].right(share))
            may_skip = trust_ledger or not any(each.piece.is_published for each in right)
            if not may_skip or [each.content for each in left] != [each.content for each in right]:
                yield index, share, reader.compose(left, share, layout)[0], reader.compose(right, share, layout)[0]
