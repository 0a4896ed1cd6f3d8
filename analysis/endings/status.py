"""A run's status: its last ending and its rhythm, against the clock and the signs of life.

The rules are tried in the order of `RULES`, and docs/endings.md lists them under the same names.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from msgspec import Struct

from analysis.endings.exits import crashed
from analysis.endings.finish import reached_end, steps_left
from analysis.endings.rhythm import DAY, HOUR, MINUTE, START_PATIENCE, ZONE_SLACK
from domain.durations import in_words
from domain.evidence import Evidence, Reason, Strength
from domain.liveness import Job, Signs, Writer
from domain.runs import Attempt, Ending, Exit, Run, Status

LONG_AGO = 12 * HOUR  # a log found this silent is history
LONG_AGO_WATCHED = 4 * DAY  # a hang that was seen to begin must outlast a long weekend
JOB_NEWS = 10 * MINUTE  # how long the scheduler's word on an unfinished job holds
WRITER_NEWS = 3 * MINUTE  # and how long the sight of a live process does
MISSED_RECORDS = 3  # in a row, before a silence is worth a word

WAITING_STATES = frozenset({"PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_FED", "SUSPENDED"})
# Slurm's final states. A job script can exit 0 after a crash or a planned exit, so COMPLETED alone
# proves no finish.
JOB_ENDINGS: dict[str, Ending] = {
    "TIMEOUT": "time_limit",
    "DEADLINE": "time_limit",
    "PREEMPTED": "preempted",
    "CANCELLED": "cancelled",
    "OUT_OF_MEMORY": "host_oom",
    "NODE_FAIL": "hardware",
    "BOOT_FAIL": "hardware",
    "FAILED": "unknown",
    "COMPLETED": "unknown",
    "GONE": "unknown",
}
STOPS = {
    "time_limit": "It reached its time limit.",
    "preempted": "It was preempted.",
    "cancelled": "It was cancelled.",
}

_SLURM_OUTPUT = re.compile(r"/slurm-(\d+(?:_\d+)?)\.(?:out|err)$")

# Values of `Run.status_why.rule` that alerts and recovery go by.
JOB_ENDED = "job_ended"
PROCESS_EXITED = "process_exited"
FILE_DATE = "file_date"
RELAUNCHING = "relaunching"


class Answer(NamedTuple):
    status: Status
    why: Reason


class Look(Struct, frozen=True):
    """All that is known of a run at one moment."""

    run: Run
    attempt: Attempt  # its latest
    job: Job | None
    writer: Writer | None
    silence: float  # seconds since its last progress
    now: float

    @property
    def exit(self) -> Exit:
        return self.attempt.exit

    @property
    def job_over(self) -> bool:
        return self.job is not None and self.job.state in JOB_ENDINGS

    @property
    def gone(self) -> bool:
        """Whether the scheduler, or with none this machine, says that the job is no more."""
        if self.job is not None:
            return self.job_over
        return self.writer is not None and self.writer.exited

    @property
    def alive(self) -> str | None:
        """Who says that the job lives, as a clause; None if nobody does."""
        if self.job is not None:
            return f"Slurm still runs job {self.job.id}" if self.job.state == "RUNNING" else None
        if self.writer is not None and not self.writer.exited:
            return f"its process ({self.writer.name}, {self.writer.pid}) is still there"
        return None

    @property
    def relaunching(self) -> bool:
        """Whether its job or process began after its last progress, and may still be starting."""
        sign = self.job or self.writer
        if sign is None or sign.started is None or not self.alive:
            return False
        age = self.now - sign.started
        return age + 1 < self.silence and age <= max(self.run.rhythm.patience, START_PATIENCE)

    @property
    def overdue(self) -> bool:
        """The stall rule."""
        return self.silence > self.run.rhythm.patience and not self.relaunching

    @property
    def quiet(self) -> bool:
        """Whether it has missed a few records, which a save or an evaluation may explain."""
        return self.silence > max(MINUTE, MISSED_RECORDS * (self.run.rhythm.usual or 0.0))

    @property
    def over_for_sure(self) -> bool:
        """Whether the job is stated to be over, which is what allows a relaunch."""
        if self.alive or self.gone:
            return self.gone
        if self.exit.why is None or self.exit.why.strength != "stated":
            return False
        # The launcher that reported a death may be an evaluation's, so the steps must stop too.
        pace = max(self.run.rhythm.usual or 0.0, *self.run.rhythm.waits, 0.0)
        return self.attempt.last_step is None or 0 < MISSED_RECORDS * pace < self.silence

    def answer(
        self,
        status: Status,
        strength: Strength,
        rule: str,
        text: str,
        evidence: tuple[Evidence, ...] = (),
    ) -> Answer:
        """With no line to show, it points at the log as a whole."""
        step = self.attempt.last_step
        where = "no step yet" if step is None else f"step {step}"
        evidence = evidence or tuple(Evidence(path, 0, where) for path in self.attempt.paths[:1])
        return Answer(status, Reason(text=text, strength=strength, rule=rule, evidence=evidence))


def with_status(run: Run, now: float, signs: Signs) -> Run:
    """The run with its status, and with its latest attempt's ending made to agree with that."""
    look = look_at(run, now, signs)
    status, why = answer = _first_answer(look)
    attempts = run.attempts
    if (exit := _agreeing_exit(look, answer)) is not look.exit:
        attempts = (*attempts[:-1], replace(look.attempt, exit=exit))
    return replace(run, status=status, status_reason=why.text, status_why=why, attempts=attempts)


def status_of(run: Run, now: float, signs: Signs) -> Answer:
    """The status alone, which is cheaper than the whole record."""
    return _first_answer(look_at(run, now, signs))


def look_at(run: Run, now: float, signs: Signs) -> Look:
    progress = run.last_write if run.rhythm.progress is None else run.rhythm.progress
    silence = float("inf") if progress is None else max(0.0, now - progress)
    job, writer = job_of(run, now, signs.jobs), writer_of(run, now, signs.writers)
    return Look(run, run.attempts[-1], job, writer, silence, now)


def job_id_of(attempt: Attempt) -> str | None:
    """As its log printed it, or else from the name that Slurm gives an output file by default."""
    named = (_SLURM_OUTPUT.search(path) for path in attempt.paths)
    return attempt.facts.job_id or next((found[1] for found in named if found), None)


def job_of(run: Run, now: float, jobs: Mapping[str, Job]) -> Job | None:
    """The scheduler's word on a run's latest attempt, unless it is old or the log refutes it."""
    job = jobs.get(job_id_of(run.attempts[-1]) or "") if jobs else None
    if job is None:
        return None
    if job.state not in JOB_ENDINGS:
        return job if now - job.checked <= JOB_NEWS else None
    # A run that went on after its job's end is another cluster's job of the same number.
    return job if (run.rhythm.progress or 0.0) <= (job.ended or job.checked) + ZONE_SLACK else None


def writer_of(run: Run, now: float, writers: Mapping[str, Writer]) -> Writer | None:
    """The process behind a run's latest attempt, unless the news is old or the log refutes it."""
    if not writers:
        return None
    found = [writers[path] for path in run.attempts[-1].paths if path in writers]
    if alive := [writer for writer in found if not writer.exited]:
        return next((writer for writer in alive if now - writer.checked <= WRITER_NEWS), None)
    last = max(found, key=lambda writer: writer.written, default=None)
    return last if last and (run.rhythm.progress or 0.0) <= last.written + 1 else None


def may_be_live(run: Run) -> bool:
    """Whether a run is live, or has a fresh log that could as well be a copy."""
    return run.live or (run.status_why is not None and run.status_why.rule == FILE_DATE)


def _finished(look: Look) -> Answer | None:
    attempt, exit = look.attempt, look.exit
    if exit.ending == "finished":
        why = exit.why or Reason(text="", strength="inferred", rule="last_step")
        step, total = attempt.last_step or 0, attempt.facts.total_steps
        text = "It trained to its end."
        if steps_left(step, total):  # early stopping, or a person who asked the trainer to stop
            text = f"Its log says that training is over, at step {step:,} of {total:,}."
        return Answer("finished", replace(why, text=text))
    if exit.ending is not None or not (look.gone or look.overdue):
        return None
    total = attempt.facts.total_steps
    if reached_end(marks=(), last_step=attempt.last_step, total_steps=total, over=True):
        return look.answer("finished", "inferred", "last_step", "It reached its last step.")
    return None


def _queued(look: Look) -> Answer | None:
    job, ended = look.job, look.exit.ending is not None
    if job is None:
        return None
    stepped_since = (look.run.rhythm.progress or 0.0) > job.checked
    if job.state in WAITING_STATES and (ended or not stepped_since):
        text = f"Job {job.id} is {job.state.lower().replace('_', ' ')} in Slurm."
        return look.answer("queued", "stated", "job_waiting", text)
    # A crashed job can stay allocated, and keep its successor waiting.
    makes_way = (ended or look.job_over) and not look.alive
    if job.successor and makes_way and look.now - job.checked <= JOB_NEWS:
        text = f"Job {job.successor} is in Slurm's queue to go on from it."
        return look.answer("queued", "inferred", "successor", text)
    return None


def _relaunching(look: Look) -> Answer | None:
    """Time in the queue is no silence, and the last launch's error is not this one's."""
    if not look.relaunching:
        return None
    text = f"It has been started again, and {look.alive}."
    return look.answer("running", "stated", RELAUNCHING, text)


def _error_in_live_job(look: Look) -> Answer | None:
    """An error line alone fails no job that is known to live. Its silence has to."""
    exit = look.exit
    if look.alive is None or exit.ending is None or not look.run.reachable:
        return None
    said = "It printed an order to end" if exit.ending in STOPS else "It printed an error"
    reported_dead = exit.why is not None and exit.why.strength == "stated"
    if look.overdue or (reported_dead and look.quiet):
        text = (
            f"{said}, and has been silent for {_silence(look)}."
            f" {_capital(look.alive)}, so it hangs."
        )
        return look.answer("stalled", "inferred", "error_then_silence", text, exit.evidence)
    text = f"{said}, but {look.alive}."
    return look.answer("running", "stated", "error_but_alive", text, exit.evidence)


def _ended_in_log(look: Look) -> Answer | None:
    exit = look.exit
    strength = exit.why.strength if exit.why else "inferred"
    if exit.ending in STOPS:
        return look.answer("stopped", strength, "ended_in_log", STOPS[exit.ending], exit.evidence)
    if not crashed(exit):
        return None
    text = f"Attempt {look.attempt.number} crashed, and no other has started."
    if look.gone:
        rule = JOB_ENDED if look.job else PROCESS_EXITED
        return look.answer("failed", "stated", rule, text, exit.evidence)
    return look.answer("failed", strength, "ended_in_log", text, exit.evidence)


def _ended_in_slurm(look: Look) -> Answer | None:
    job = look.job
    if job is not None and job.state == "HELD":
        text = f"Job {job.id} is held in Slurm's queue."
        return look.answer("stopped", "stated", "job_held", text)
    if job is None or not look.job_over:
        return None
    said = f"Slurm gives job {job.id} as {job.state}"
    if (ending := JOB_ENDINGS[job.state]) in STOPS:
        return look.answer("stopped", "stated", JOB_ENDED, f"{STOPS[ending]} {said}.")
    if job.state == "GONE":
        text = f"Job {job.id} left Slurm's queue, and its log does not say why."
        return look.answer("stopped", "stated", JOB_ENDED, text)
    if job.state != "COMPLETED":
        return look.answer("failed", "stated", JOB_ENDED, f"{said}, and its log does not say why.")
    if look.attempt.facts.total_steps is not None:
        text = f"Job {job.id} exited before the last step."
        return look.answer("stopped", "stated", JOB_ENDED, text)
    return look.answer("finished", "inferred", JOB_ENDED, f"{said}, and its log shows no error.")


def _process_exited(look: Look) -> Answer | None:
    """Only its parent learns a process's exit status, so the log must tell death from an end."""
    if look.writer is None or not look.gone:
        return None
    attempt, run = look.attempt, look.run
    said = f"Its process ({look.writer.name}, {look.writer.pid}) has exited"
    step, total = attempt.last_step, attempt.facts.total_steps
    saved = max(
        (checkpoint.step for checkpoint in run.checkpoints if checkpoint.kept), default=None
    )
    # A job that saves as it goes would have saved at its end.
    unsaved = saved is not None and saved < (step or 0)
    # Before the first step, the process may have been one that only prepared the job.
    if step is not None and (steps_left(step, total) or unsaved):
        left = "steps left" if steps_left(step, total) else "its last steps unsaved"
        text = f"{said} with {left}, and its log does not say why."
        return look.answer("failed", "stated", PROCESS_EXITED, text)
    text = f"{said}. Its log does not say whether it had reached its end."
    return look.answer("stopped", "stated", PROCESS_EXITED, text)


def _long_over(look: Look) -> Answer | None:
    rhythm = look.run.rhythm
    long_ago = max(LONG_AGO_WATCHED if rhythm.watched else LONG_AGO, 2 * rhythm.patience)
    if look.exit.ending is not None or (look.silence > long_ago and not look.alive):
        return look.answer("stopped", "inferred", "long_silent", "Its log ends without saying why.")
    return None


def _unreachable(look: Look) -> Answer | None:
    if look.run.reachable:
        return None
    text = "Its logs cannot be read. The job may be well."
    return look.answer("unreachable", "stated", "unreadable", text)


def _file_date_only(look: Look) -> Answer | None:
    if look.run.rhythm.proven or look.alive or look.job is not None:
        return None
    if look.overdue:
        return look.answer("stopped", "guessed", "long_silent", "Its log ends without saying why.")
    text = (
        "Nothing shows that it is running. Its file is new, but so is a copy:"
        " the steps carry no dates, and have not been seen to grow."
    )
    return look.answer("stopped", "guessed", FILE_DATE, text)


def _stalled(look: Look) -> Answer | None:
    if not look.overdue:
        return None
    verdict = "It hangs, or ended without a word"
    if look.alive:
        verdict = f"{_capital(look.alive)}, so it hangs"
    patience = in_words(look.run.rhythm.patience)
    text = f"No step, save or evaluation for over {patience}. {verdict}."
    return look.answer("stalled", "inferred", "silence", text)


def _running(look: Look) -> Answer:
    strength: Strength = "stated" if look.alive else "inferred"
    if look.attempt.last_step is None:
        return look.answer("running", strength, "starting", "It is starting up.")
    if not look.quiet:
        return look.answer("running", strength, "stepping", "It is logging steps.")
    patience = in_words(look.run.rhythm.patience)
    text = f"It has been silent for {_silence(look)}, and counts as stalled after {patience}."
    return look.answer("running", strength if look.alive else "guessed", "quiet", text)


RULES: tuple[Callable[[Look], Answer | None], ...] = (
    _finished,
    _queued,
    _relaunching,
    _error_in_live_job,
    _ended_in_log,
    _ended_in_slurm,
    _process_exited,
    _long_over,
    _unreachable,
    _file_date_only,
    _stalled,
)


def _first_answer(look: Look) -> Answer:
    for rule in RULES:
        if (answer := rule(look)) is not None:
            return answer
    return _running(look)


def _agreeing_exit(look: Look, answer: Answer) -> Exit:
    """A running attempt has no ending, and one that is over has one."""
    status, why = answer
    exit = look.exit
    if exit.ending is not None:
        return Exit() if status == "running" and why.rule != RELAUNCHING else exit
    if status == "finished":
        return replace(exit, ending="finished", why=why)
    if status not in ("stopped", "failed") or why.rule == FILE_DATE:
        return exit
    ending = JOB_ENDINGS.get(look.job.state, "unknown") if look.job else "unknown"
    return replace(exit, ending=ending, why=why)


def _silence(look: Look) -> str:
    """In whole minutes once it is past one, so that the sentence seldom changes."""
    if MINUTE <= look.silence < HOUR:
        return f"{look.silence // MINUTE:.0f} min"
    return in_words(min(look.silence, look.now))


def _capital(clause: str) -> str:
    return clause[:1].upper() + clause[1:]
