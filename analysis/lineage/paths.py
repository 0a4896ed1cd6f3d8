"""What a log's path says about the launch and the run that it belongs to."""

from __future__ import annotations

import posixpath
import re
from functools import cached_property, lru_cache

from msgspec import Struct

from domain.segments import Segment

_DATE = r"(?:19|20)\d\d[-_.]?\d\d[-_.]?\d\d(?:[-_T. ]?\d\d(?:[-_:.h]?\d\d){0,2})?"
_RANK = (
    r"(?:(?:global|local|node)[-_]?)?(?:rank|worker|node|proc|process|pod)[-_.=]?\d+|workerlog\.\d+"
)
_STREAM = r"stdout|stderr|out|err|output|error|errors"

# Folders that split one launch's files.
_WITHIN_LAUNCH = re.compile(
    rf"train|training|val|valid|validation|test|eval|evaluation|metrics|files|checkpoint-\d+|{_RANK}"
    r"|train_inner|valid\d"  # fairseq's
    # Where a SummaryWriter puts add_hparams and add_scalars.
    r"|\d{9,}\.\d+|(?:loss|losses|acc|accuracy)_\w+",
    re.I,
)
_NAMED_CHECKPOINT = re.compile(
    r"/(?:checkpoint[-_])?(?:best|last|final)(?:[-_](?:model|checkpoint))?\d*$"
)
_TRACKER_RUN = re.compile(rf".*/(?:(?:offline-)?run-{_DATE}-(?P<id>\w+)|latest-run)")
_TRACKERS_FILE = re.compile(r"/(?:run-\w+\.wandb|files/output\.log)$")  # in a renamed folder too
_TRACKERS_OWN_LOG = re.compile(r"/wandb/(?:[^/]+/logs/)?debug[\w.-]*$")
# Folders that are made anew for each launch.
_PER_LAUNCH = re.compile(
    r"(?:version|attempt|restart|launch|try)[-_]?\d+"
    rf"|(?:(?:offline-)?run-|v\d+-)?{_DATE}(?:[-_]\w+)?"
    r"|\d\d-\d\d-\d\d|[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d_.*",
    re.I,
)
# Folders that only say what kind of file they hold, or are numbered.
_GENERIC = re.compile(
    r"\d+|tb|tb[-_]logs?|tensorboard(?:[-_]\w+)?|events|summaries|lightning_logs|wandb|latest-run"
    r"|logs?|logging|runs?|slurm(?:[-_]?(?:logs?|out))?|outputs?|out|results"
    r"|checkpoints?|ckpts?|mlruns",
    re.I,
)
_ANYBODYS = re.compile(
    r"\.*|/(?:root|tmp|scratch|data|mnt|work|dev/fd|proc/self/fd)|.*/(?:home|Users)/[^/]+"
)
_PLAIN_NAME = re.compile(
    r"(?:(?:train(?:ing|er)?|logs?|logging|main|output|out|stdout|stderr|nohup|slurm|job|run"
    r"|metrics|history|state|records|results?|progress|console|debug|loss|scalars|workerlog)"
    r"[-_. ]*)*[-_.\d]*",
    re.I,
)
_SUFFIXES = re.compile(rf"(?:\.(?:gz|zst)|[-.]{_DATE}|\.\d{{1,2}})*$")
_EXTENSIONS = re.compile(
    r"(?:\.(?:log|txt|out|err|stdout|stderr|csv|tsv|jsonl?|ndjson|parquet|wandb))+$", re.I
)
_PBS_STREAM = re.compile(r"\.[oe](\d+)$")
_SLURM_NUMBER = re.compile(r"[-_.]\d{3,}$")  # a small cluster's job ids are short
_WORD = r"(?<![a-z0-9])(?:{})(?![a-z0-9])"
_RANK_WORD = re.compile(_WORD.format(_RANK), re.I)
_STREAM_WORD = re.compile(_WORD.format(_STREAM), re.I)
_LAUNCH_WORD = re.compile(
    _WORD.format(
        rf"{_DATE}|\d{{5,}}"
        r"|(?:attempt|restart|resumed?|retry|try|part|launch|cont(?:inued?)?)[-_]?\d*"
    ),
    re.I,
)


class LogPath(Struct, frozen=True, dict=True):
    file: str  # the path without rotation and compression suffixes
    launch_folder: str
    run_folder: str
    stem: str  # the same for the streams and ranks of one launch
    family: str  # the stem without job ids, dates and attempt numbers
    events: bool
    rank: int | None  # the number of what may be a rank; "rank8" may as well be a LoRA setting

    @cached_property
    def plain(self) -> bool:
        """Whether the file's name says nothing of the experiment."""
        in_tracker = self.tracker_folder is not None
        return self.events or in_tracker or bool(_PLAIN_NAME.fullmatch(self.family))

    @cached_property
    def tracker_folder(self) -> str | None:
        """The folder that a tracker made for one launch, if the file lies in one."""
        found = _TRACKER_RUN.fullmatch(self.launch_folder) or _TRACKERS_FILE.search(self.file)
        return self.launch_folder if found else None

    @property
    def trackers_own(self) -> bool:
        """Whether it is a tracker's log of its own doings, whose errors are not the job's."""
        return bool(_TRACKERS_OWN_LOG.search(self.file))

    @cached_property
    def tracker_id(self) -> str | None:
        """The run id, with which a tracker ends the name of that folder."""
        named = _TRACKER_RUN.fullmatch(self.launch_folder)
        return named["id"] if named else None

    @cached_property
    def project_folder(self) -> str:
        """The folder that holds its run folder: /x for /x/runs/llama."""
        return run_folder_of(posixpath.dirname(self.run_folder))

    @cached_property
    def stream(self) -> bool:
        """Whether it is named like a job's standard output or error."""
        name = posixpath.basename(self.file)
        return bool(_STREAM_WORD.search(name) or _PBS_STREAM.search(name))

    @cached_property
    def template(self) -> str:
        """The path without its numbers: the same for slurm-101.out and slurm-117.out."""
        return re.sub(r"\d+", "0", self.file)


def _above(folder: str, *passed: re.Pattern[str]) -> str:
    """The nearest folder, from this one up, whose name fits none of the patterns."""
    while (name := posixpath.basename(folder)) and any(p.fullmatch(name) for p in passed):
        folder = posixpath.dirname(folder)
    return folder


@lru_cache(maxsize=1 << 16)
def run_folder_of(folder: str) -> str:
    return _above(folder.rstrip("/"), _PER_LAUNCH, _GENERIC, _WITHIN_LAUNCH)


def folder_name(folder: str) -> str:
    """A folder's name, unless that says nothing of an experiment."""
    return "" if _ANYBODYS.fullmatch(folder) else posixpath.basename(folder)


def _tidy(name: str) -> str:
    return re.sub(r"([-_. ])[-_. ]+", r"\1", name).strip("-_. ")


def family_of(name: str) -> str:
    """A name without job ids, dates and words such as "resumed"."""
    return _tidy(_LAUNCH_WORD.sub("", name))


def without_launch_folders(folder: str) -> str:
    """A folder's path without the dates and version numbers that change at every launch."""
    parts = (part for part in folder.split("/") if not _PER_LAUNCH.fullmatch(part))
    return re.sub(_DATE, "", "/".join(parts))


def is_within(folder: str, outer: str) -> bool:
    return f"{folder}/".startswith(f"{outer.rstrip('/')}/")


def shared_depth(a: str, b: str) -> int:
    """How many folders two paths have in common."""
    return len(posixpath.commonprefix([a.split("/"), b.split("/")]))


def where(segment: Segment) -> LogPath:
    return place_of(segment.source.path)


@lru_cache(maxsize=1 << 16)
def place_of(path: str) -> LogPath:
    folder, name = posixpath.split(path)
    events = "tfevents" in name
    bare = _SUFFIXES.sub("", name, count=1)
    # "train.log.1" is rotated, but "workerlog.1" is a rank and "lr0.1" a name.
    name = bare if _EXTENSIONS.search(bare) else re.sub(r"\.(gz|zst)$", "", name)
    stem = _PBS_STREAM.sub(r".\1", _EXTENSIONS.sub("", name))
    if name == "trainer_state.json":
        folder = _NAMED_CHECKPOINT.sub("", folder)
    torchrun = re.fullmatch(r"(.*/attempt_\d+)/\d+", folder)
    launch_folder = torchrun[1] if torchrun else _above(folder, _WITHIN_LAUNCH)
    ranked = torchrun or _RANK_WORD.search(stem) or _RANK_WORD.fullmatch(posixpath.basename(folder))
    stem = "" if events else _tidy(_STREAM_WORD.sub("", _RANK_WORD.sub("", stem)))
    unnumbered = _SLURM_NUMBER.sub("", stem) if name.endswith((".out", ".err")) else stem
    return LogPath(
        file=posixpath.join(posixpath.dirname(path), name),
        launch_folder=launch_folder,
        run_folder=run_folder_of(launch_folder),
        stem=stem,
        family=family_of(unnumbered),
        events=events,
        rank=int(re.findall(r"\d+", ranked[0])[-1]) if ranked else None,
    )


@lru_cache(maxsize=1 << 16)
def natural(path: str) -> tuple[tuple[str, int], ...]:
    """A sort key under which version_9 comes before version_10."""
    return tuple((text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d{0,30})", path))


def file_order(segment: Segment) -> tuple[object, ...]:
    """An order that does not depend on when files were found.

    Successive files at one path do go by that.
    """
    return natural(segment.source.path), segment.id.source, segment.id.lane, segment.id.start
