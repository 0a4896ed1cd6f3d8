"""Gives every incident its decision, and says where a relaunch would start."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from msgspec import Struct

from analysis.advice.followup import missed_remedies, on_abandoned
from analysis.advice.instability import on_new_level
from analysis.advice.moves import nothing_to_do
from analysis.advice.policy import POLICIES
from analysis.advice.retention import checkpoint_at_risk
from analysis.advice.rollback import after_a_stop, before_open_trouble
from analysis.advice.setbacks import unlogged_nan
from analysis.advice.situation import Finding, Situation
from domain.advice import Decision, Resume
from domain.incidents import Incident
from domain.kinds import KINDS
from domain.runs import Checkpoint

# Gives incidents their ids, and with them what people said of them.
Review = Callable[[Sequence[Incident]], Sequence[Incident]]

_DISMISSED = nothing_to_do("It was marked as a false alarm.")
_HARMLESS = nothing_to_do("This is only for your information.")
_HEALED = nothing_to_do("It passed by itself.")
_LASTING = nothing_to_do("The run has settled and goes on, so there is nothing left to wait for.")


class Decisions(Struct, frozen=True):
    findings: Sequence[Finding]  # the detectors' incidents, then those that only advice can find
    resume: Resume | None


def decide(situation: Situation, review: Review) -> Decisions:
    """Dismissed incidents stay in the list, but no decision takes them into account."""
    detected = review(situation.incidents)
    situation = replace(situation, incidents=[i for i in detected if not i.false_alarm])
    missed = _reviewed(list(missed_remedies(situation)), review)
    lead = _leading_decision(situation, missed)
    findings = [Finding(incident, _decision(situation, incident, lead)) for incident in detected]
    for incident, decision in missed:
        superseded = incident.alarming and incident.cause == "rate_unchanged"
        findings.append(Finding(incident, lead if lead and superseded else decision))
    if at_risk := checkpoint_at_risk(situation, findings):
        findings += _reviewed([at_risk], review)
    return Decisions(findings, _resume(situation, lead, findings))


def _reviewed(findings: Sequence[Finding], review: Review) -> list[Finding]:
    incidents = review([finding.incident for finding in findings]) if findings else ()
    return [
        Finding(incident, _DISMISSED if incident.false_alarm else finding.decision)
        for incident, finding in zip(incidents, findings, strict=True)
    ]


def _leading_decision(situation: Situation, missed: Sequence[Finding]) -> Decision | None:
    """The decision for trouble that has harmed the weights. It speaks for the whole run."""
    for incident, decision in missed:
        if incident.alarming and incident.cause == "abandoned_checkpoint":
            return decision
    harmful = [alarm for alarm in situation.alarms if KINDS[alarm.kind].harm == "certain"]
    if nan := unlogged_nan(situation):
        harmful.append(nan)
    if not harmful:
        return None
    precedence = list(KINDS)
    worst = min(harmful, key=lambda alarm: (precedence.index(alarm.kind), alarm.onset))
    decision = POLICIES[KINDS[worst.kind].advice].decide(situation, worst)
    return None if decision.action == "investigate" else decision


def _decision(situation: Situation, incident: Incident, lead: Decision | None) -> Decision:
    kind = KINDS[incident.kind]
    policy = POLICIES[kind.advice]
    if incident.false_alarm:
        return _DISMISSED
    if incident.outcome == "abandoned":
        return on_abandoned(situation, incident)
    if incident.outcome == "healed":
        return _HEALED
    if incident.severity == "info" and not policy.even_as_info:
        return _HARMLESS
    if incident.outcome == "lasting" and not policy.after_settling:
        return on_new_level(situation, incident) if kind.harm == "certain" else _LASTING
    if lead and policy.yields and incident.outcome == "open":
        return lead
    return policy.decide(situation, incident)


def _resume(situation: Situation, lead: Decision | None, findings: Sequence[Finding]) -> Resume:
    fallback = after_a_stop(situation)
    checkpoint, sound = fallback.checkpoint, before_open_trouble(situation)
    resume = Resume(sound=sound.step if sound else None, instead=lead or _binding(findings))
    if checkpoint is None:
        none_left = "No usable checkpoint is left, so it has to start again."
        return replace(
            resume, remarks=none_left if situation.checkpoints else "No checkpoint is known."
        )
    newer = [
        other
        for other in situation.checkpoints
        if other.step > checkpoint.step and other.state not in ("missing", "set_aside")
    ]
    return replace(
        resume,
        checkpoint=checkpoint.step,
        runner_up=fallback.runner_up.step if fallback.runner_up else None,
        cost=situation.cost_of_going_back(checkpoint),
        remarks=_doubts(situation, checkpoint, newer),
        passes_over=bool(newer),
    )


def _binding(findings: Sequence[Finding]) -> Decision | None:
    """The open decision that a relaunch has to follow too, or it would carry the trouble on."""
    open_decisions = [decision for incident, decision in findings if incident.alarming]
    for action in ("roll_back", "stop", "reduce_lr"):
        for decision in open_decisions:
            if decision.action == action:
                return decision
    return None


def _doubts(situation: Situation, checkpoint: Checkpoint, newer: Sequence[Checkpoint]) -> str:
    doubts = []
    if kept := [other for other in newer if other.kept]:
        fault = "is incomplete" if kept[-1].state == "incomplete" else "may be damaged"
        doubts.append(f"Checkpoint {kept[-1].step:,} {fault}.")
    if any(alarm.kind == "spike" and alarm.start <= checkpoint.step for alarm in situation.alarms):
        doubts.append(
            f"Checkpoint {checkpoint.step:,} was saved during a spike, "
            "so watch that the loss comes back."
        )
    return " ".join(doubts)
