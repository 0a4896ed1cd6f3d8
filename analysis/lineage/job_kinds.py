"""Whether a job that logged no step was a training, or an evaluation, a conversion and the like."""

from __future__ import annotations

import re
from weakref import WeakKeyDictionary

from analysis.lineage.features import Launch
from domain.segments import Segment

# The script of a traceback's outermost frame, or of torchrun's summary.
_SCRIPT = re.compile(r'([\w.-]{1,80})\.py(?:", line \d+(?:, in <module>|$)| FAILED)')
_OTHER_WORK = re.compile(
    r"eval|infer|scor(?:e|ing)|convert|export|generat|sampl|predict|serve|tokeni[sz]"
    r"|download|prepare|preprocess|bench|(?<![a-z])test"
)

# For as long as a snapshot lives, since it takes a look at the stored lines.
_RAN_OTHER_WORK: WeakKeyDictionary[Segment, bool] = WeakKeyDictionary()


def has_banner(launch: Launch) -> bool:
    """Whether it printed the start of a known training framework.

    In a tracker's own file, a config with a learning rate stands for that, once it has crashed.
    """
    if launch.crash_tracked and launch.facts.peak_lr:
        return True
    return any("launch" in s.kinds and s.header.framework for s in launch.segments)


def _in_training_code(launch: Launch) -> bool:
    marks = (mark for segment in launch.segments for mark in segment.marks)
    return any(mark.kind == "trainer" and mark.key != "launcher" for mark in marks)


def _ran_other_work(segment: Segment) -> bool:
    if segment not in _RAN_OTHER_WORK:
        texts = (line.text for line in segment.lines() if ".py" in line.text)
        scripts = (found[1] for text in texts if (found := _SCRIPT.search(text)))
        _RAN_OTHER_WORK[segment] = bool(_OTHER_WORK.search(next(scripts, "").lower()))
    return _RAN_OTHER_WORK[segment]


def other_job(launch: Launch) -> bool:
    """Whether its settings or the name of its script show that it was no training."""
    facts = launch.facts
    if launch.curves or facts.peak_lr:
        return False
    if has_banner(launch) and facts.load_dir:
        return not facts.save_dir  # it only reads a checkpoint
    return not _in_training_code(launch) and any(map(_ran_other_work, launch.segments))


def meant_to_train(launch: Launch) -> bool:
    """Whether its logs show training, and not just any job under a distributed launcher."""
    shown = bool(launch.curves) or has_banner(launch) or _in_training_code(launch)
    return shown and not other_job(launch)
