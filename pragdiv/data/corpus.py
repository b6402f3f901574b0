"""A data set's annotations, whatever format they came in."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pragdiv.errors import UserError
from pragdiv.games import Id, Referent, Task, id_order, seed_of


@dataclass(frozen=True, slots=True)
class Item:
    referent: Referent
    references: tuple[str, ...]  # as people wrote them
    distractors: tuple[Id, ...] | None = None  # when the data set fixes them


@dataclass
class Corpus:
    task: Task
    splits: dict[str, list[Item]]  # under the publisher's names, such as restval and testA
    digest: str  # of the annotation files' content, and of any option that changes how they are read
    unreferred: dict[Id, list[Referent]] = field(default_factory=dict)  # annotated objects, by image id

    def split_names(self, split: str | Sequence[str]) -> list[str]:
        """`train` includes `restval`, and `test` pools testA and testB if no split has that name."""
        pools = {
            "train": ["train", "restval"],
            "test": ["test"] if "test" in self.splits else ["testA", "testB"],
        }
        spelling = {name.lower(): name for name in self.splits}
        names: list[str] = []
        for asked in [split] if isinstance(split, str) else split:
            wanted = pools.get(str(asked).lower(), [str(asked)])
            found = [spelling[name.lower()] for name in wanted if name.lower() in spelling]
            if not found:
                raise UserError(
                    f"This data set has no split '{asked}'. Choose from: {', '.join(self.splits)}."
                )
            names += found
        if not names:
            raise UserError(f"split is an empty list. Choose from: {', '.join(self.splits)}.")
        return sorted(set(names))

    def items(self, split: str | Sequence[str]) -> list[Item]:
        """In order of id."""
        pooled = [item for name in self.split_names(split) for item in self.splits[name]]
        return sorted(pooled, key=lambda item: id_order(item.referent.id))


def fixed_subset(ids: Sequence[Id], limit: int | None) -> list[int]:
    """The positions of a random subset that no seed changes. A larger limit only adds to it."""
    if limit is None or limit >= len(ids):
        return list(range(len(ids)))
    return sorted(sorted(range(len(ids)), key=lambda position: seed_of("limit", ids[position]))[:limit])
