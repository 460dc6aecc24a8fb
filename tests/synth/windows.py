"""Raw Dispatch and Combine windows."""

import numpy as np

from synth.megamoe import FLAG, file_name

KIB = 256  # in words


def write_window(
    root,
    rank,
    world,
    dispatches,
    combines,
    *,
    cores=8,
    experts=None,
    absent=(),
    shifted=False,
    a2=None,
    over=False,
):
    """A rank that waits in its latest operator for the `absent` ranks, unless that is `over`.

    `a2` gives the positions of the cores in the A2 form.
    """
    experts = experts or 4 * world
    words = np.zeros(1024 * KIB, "<u4")
    view = words[rank * KIB :] if shifted else words
    in_dispatch = dispatches > combines
    for offset, launches, is_latest in (768, dispatches, in_dispatch), (818, combines, not in_dispatch):
        if launches:
            records = view[offset * KIB :][: cores * 128].reshape(cores, 128)
            records[:, :7] = [
                launches % 2,
                1 if is_latest and not over else 2,
                rank,
                experts,
                world,
                cores * world,
                launches,
            ]
            if a2:
                records[:, 12] = cores
                records[:, 1] = a2 if is_latest else 2
    if a2:
        entry = (experts // world // 8 + 1) * 8 + 2 if in_dispatch else 5
        for peer in absent:
            view[(0 if in_dispatch else 64 * KIB) + peer * entry] = 0xFFFFFFFF
    elif in_dispatch:
        slots = view[(1 - dispatches % 2) * 384 * KIB :]
        for owned in np.array_split(np.arange(experts), cores):
            arrived = owned[~np.isin(owned % world, list(absent))]
            if len(arrived) < len(owned):
                slots[arrived * 8] = FLAG
    op = "MoeDistributeDispatchV2" if in_dispatch else "MoeDistributeCombineV2"
    path = root / f"host{rank // 8}" / str(rank % 8) / file_name(op, rank)
    path.parent.mkdir(parents=True, exist_ok=True)
    words.tofile(path)
    return path


def write_stuck_job(root, world, culprit, cores=8, **options):
    """The culprit is held in dispatch 90 while the others wait in combine 90."""
    for rank in range(world):
        write_window(root, rank, world, 90, 90 - (rank == culprit), cores=cores, **options)
