"""What the making of batches spends its time on: a transform, decoding, or a line of the user's."""

from collections.abc import Hashable
from typing import NamedTuple

from watchtrain.model.rank import Rank
from watchtrain.records import tables
from watchtrain.records.stacks import LOADING_METHODS, Call, Frame, Site

# These only word the cause. Pillow decodes an image when its pixels are first needed, in whichever call.
_DECODERS = ("ImageFile.load", ".imread", ".imdecode", ".decode_image", ".decode_jpeg", ".decode_png")


class LoadingStage(NamedTuple):
    name: str  # a transform or a library's function; "" for work that is done at the line itself
    is_decoding: bool
    line: Frame | None  # the user's, at which it takes longest
    share: float  # of the time that loading takes


def loading_stages(rank: Rank, since: float) -> list[LoadingStage]:
    """The slowest first. They are the workers' if the trainer only waits for those."""
    sampled = rank.profile.seconds(since, paths=True)
    in_workers = {site: seconds for site, seconds in sampled.items() if site.worker}
    in_trainer = {
        site: seconds for site, seconds in sampled.items() if site.fetching and site.phase == tables.TRAINING
    }
    waits_for_workers = sum(in_workers.values()) > sum(in_trainer.values()) / 2
    loading = in_workers if waits_for_workers else in_trainer
    by_stage: dict[Hashable, dict[Site, float]] = {}
    for site, seconds in loading.items():
        by_stage.setdefault(_stage_of(site), {})[site] = seconds
    total = sum(loading.values())
    return sorted((_summed(sites, total) for sites in by_stage.values()), key=lambda stage: -stage.share)


def _stage_of(site: Site) -> Hashable:
    """A line of the user's own dataset is one stage, apart from the transforms that it calls."""
    return _name_of(site) if site.transform or _work_in_library_dataset(site) else site.frame


def _name_of(site: Site) -> str:
    return _decoder(site) or site.transform or _work_in_library_dataset(site) or site.call


def _summed(sites: dict[Site, float], total: float) -> LoadingStage:
    names: dict[str, float] = {}
    lines: dict[Frame, float] = {}
    for site, seconds in sites.items():
        name = _name_of(site)
        names[name] = names.get(name, 0.0) + seconds
        if site.frame.own:
            lines[site.frame] = lines.get(site.frame, 0.0) + seconds
    stage_seconds = sum(sites.values())
    return LoadingStage(
        max(names, key=names.__getitem__),
        sum(seconds for site, seconds in sites.items() if _decoder(site)) > stage_seconds / 2,
        max(lines, key=lines.__getitem__, default=None),
        stage_seconds / total,
    )


def _decoder(site: Site) -> str:
    """The call that decodes an image, as the dataset's author wrote it, or ""."""
    decoder = next((call for call in site.path if call.name.endswith(_DECODERS)), None)
    if decoder is None:
        return ""
    outer = [call for call in site.path[: site.path.index(decoder)] if call.library == decoder.library]
    return outer[0].name if outer and decoder.library == "PIL" else decoder.name


def _work_in_library_dataset(site: Site) -> str:
    """What a library's dataset or loader has called; "" if the site is a line of the user's own dataset."""
    asking = [index for index, call in enumerate(site.path) if call.name.endswith(LOADING_METHODS)]
    if not asking or (site.frame.own and not any(map(_iterates, site.path))):
        return ""
    dataset, *below = site.path[asking[-1] :]
    in_other_libraries = [call for call in below if call.library != dataset.library]
    return (in_other_libraries or below or [dataset])[0].name


def _iterates(call: Call) -> bool:
    return call.name.endswith(("__iter__", "__next__"))
