"""The steps of a recipe that look at the checkpoint folder, and those that change it.

The checks change nothing. No step deletes anything, and each can be run twice.
"""

from __future__ import annotations

import hashlib
import re

from msgspec import Struct

from analysis.advice.recipes.frameworks import Framework
from analysis.advice.recipes.records import TrainingJob
from analysis.advice.recipes.shell import path_word, word
from analysis.checkpoints.layouts import (
    ASIDE,
    KEPT,
    SINGLE_COPY,
    Layout,
    is_file,
    is_protected,
    layout_of,
    layout_written_by,
    split,
)
from analysis.checkpoints.logged import save_interval
from domain.advice import RecipeStep
from domain.runs import Checkpoint

# Saves that the job may have made since the advice was given. With more, it needs fresh advice.
_SAVES_SINCE = 3
_MOST_LOGS = 4
_FRESH_RECIPE = "Get the present recipe from runsitter."

_HAS = 'shopt -s nullglob; has() { [ -s "$1" ] || [ -d "$1" ]; }'

# torch.save writes a zip archive, whose directory comes last.
_WHOLE_FILES = """\
for file in "${members[@]}"; do
  has "$file" || fail "$file is empty."
  [ ! -f "$file" ] || ! head -c 4 "$file" | LC_ALL=C grep -qa $'^PK\\3\\4' ||
    tail -c 1024 "$file" | LC_ALL=C grep -qa $'PK\\5\\6' || fail "$file is cut short."
done"""

# A path that was cut at a space, a comma or a quote may well name another run's folder.
_NOT_CUT = """\
for other in "$dir"[![:alnum:]_.-]*; do
  if grep -hsaF -- "${other##*/}" LOGS | grep -qaiE 'sav|output'; then
    fail "the log names $other, so $dir may be another run's folder."
  fi
done"""

_EACH_LATER = """\
pattern=PATTERN
each_later() {
  for file in "$dir"/* "$kept"/*; do
    [[ ${file##*/} =~ $pattern ]] || continue
    at=$((10#${BASH_REMATCH[GROUP]})); if (( at > step )); then "$1" "$file"; fi
  done
}"""

_AHEAD = """\
  (( at <= HORIZON )) || fail "this run had not come near $1." \\
    "If it has by now, get the present recipe; if that is another run's, check the folder.\""""

_NO_WRITER = """\
for log in LOGS; do
  writers=$(find /proc/self/fd /proc/[0-9]*/fd -lname "$log" -perm -200 2>/dev/null || true)
  [ -z "$writers" ] || fail "a process still writes to $log. Stop the job first."
done"""

_LINK = """\
link() { [ -e "$2" ] || { cp -al "$1" "$2".new || cp -aT "$1" "$2".new; mv "$2".new "$2"; }; }"""

# Whatever is about to change is first listed in undo.sh: `note` keeps a copy of it (with -l a hard
# link), and `put_aside` moves it. `back` moves the newer file out of the way, and restores the old.
_JOURNAL = """\
mkdir -p "$aside"/originals
[ -e "$aside"/undo.sh ] || cat > "$aside"/undo.sh <<'UNDO'
set -e; aside=$(cd "$(dirname "$0")"; pwd); dir=${aside%?runsitter-aside/*}
back() {
  if [ -e "$dir/$1" ]; then mv "$dir/$1" "$(mktemp -d "$aside"/replaced.XXXX)"; fi
  if [ -e "$aside/$2" ] || [ -L "$aside/$2" ]; then mv "$aside/$2" "$dir/$1"; fi
}
trap '[ $? != 0 ] || mv "$aside" "$(mktemp -d "$aside"-undone.XXXX)"' EXIT
UNDO
first() {
  line=$(printf 'back %q %q' "$1" "$2"); ! grep -qxF -- "$line" "$aside"/undo.sh || return 1
  mkdir -p "$(dirname "$aside/$2")"; echo "$line" >> "$aside"/undo.sh
}
note() {
  first "$1" "originals/${1#../}" && [ -e "$dir/$1" ] || return 0
  cp -p $2 "$dir/$1" "$aside/originals/${1#../}" || cp -p "$dir/$1" "$aside/originals/${1#../}"
}
put_aside() {
  first "$1" "${1#../}" || [ ! -e "$aside/${1#../}" -a ! -e "$aside"/done ] || return 0
  if [ -e "$dir/$1" ] || [ -L "$dir/$1" ]; then mv "$dir/$1" "$aside/${1#../}"; fi
}"""

_MOVE_LATER = """\
move() {
  case $1 in "$dir"/*) put_aside "${1#"$dir"/}";; *) put_aside "../${1#"${dir%/*}"/}";; esac
  echo "Set aside $1"
}
each_later move"""

_DONE = 'touch "$aside"/done; printf \'Done. To undo it: bash %q\\n\' "$aside"/undo.sh'

UNDO = (
    "Nothing is deleted. To put every file back, stop the job and run the undo.sh that the recipe"
    f" names as it ends, in {ASIDE}."
)
UNDO_PROTECTION = f"It only adds a copy, in {KEPT}. Delete that once the run is safe."


class CheckpointFolder(Struct, frozen=True):
    """One checkpoint in the folder that its job saves to."""

    job: TrainingJob
    checkpoint: Checkpoint
    dir: str | None  # None where it is not known for certain
    name: str
    layout: Layout | None  # None where the name holds no step
    protected: bool = False

    @classmethod
    def of(cls, checkpoint: Checkpoint, job: TrainingJob) -> CheckpointFolder | None:
        """None where no command can be given: its name is unknown, or it is not on a disk."""
        step, path = checkpoint.step, checkpoint.path
        if path is None:
            layout = layout_written_by(job.framework)
            if layout is None or not layout.template:
                return None
            name = layout.template.format(step)
            return cls(job, checkpoint, None, name, layout if layout.step(name) else None)
        folder, name = split(path)
        layout = layout_of(name, step, job.framework)
        if "://" in path or not (layout or is_file(name)):
            return None
        # A relative path would mean whatever lies under the folder that the paste is run from.
        known = folder if folder.startswith("/") else None
        protected = is_protected(path)
        if protected and SINGLE_COPY.step(name) == step:
            return cls(job, checkpoint, known, name.split("-", 1)[1], None, protected)
        numbered = layout if layout and layout.step(name) is not None else None
        return cls(job, checkpoint, known, name, numbered, protected)

    @property
    def path(self) -> str:
        """For a sentence that tells the user what to load."""
        return path_word(f"{self.dir}/{self.name}") if self.dir else f"<the folder>/{self.name}"

    @property
    def _one_file_a_rank(self) -> bool:
        return self.layout is not None and self.layout.key in ("metaseq", "fairseq")

    @property
    def _logs(self) -> list[str]:
        return [path for path in self.job.logs if path.startswith("/")][:_MOST_LOGS]

    @property
    def _stamp(self) -> str:
        return f"/{self.layout.stamp}" if self.layout and self.layout.stamp else ""

    def check_checkpoint(self, framework: Framework) -> RecipeStep:
        """Also sets the variables that the other steps use."""
        step = self.checkpoint.step
        text = f"Check that checkpoint {step} is there and whole, in a folder that is this run's."
        if self.dir is None:
            text += " The logs do not give the folder's full path, so first export CHECKPOINT_DIR."
        lines = [_HAS, *self._variables(framework)]
        lines.append('[ -e "${members[0]}" ] || fail "there is no $good."')
        lines.append('[ -w "$dir" ] || fail "you cannot write to $dir."')
        lines += self._wholeness()
        if self._logs:
            lines.append(_NOT_CUT.replace("LOGS", " ".join(map(word, self._logs))))
        if not (self.layout or self.protected) and self.checkpoint.modified:
            lines.append(_unchanged('"$good"', self.checkpoint.modified))
        return RecipeStep(text, "\n".join(lines))

    def _variables(self, framework: Framework) -> list[str]:
        folder = (
            path_word(self.dir)
            if self.dir
            else '$(cd "${CHECKPOINT_DIR:?export it as the checkpoint folder}"; pwd)'
        )
        entry = self.name.removesuffix(".pt").split("-")[0] if self._one_file_a_rank else self.name
        shelf = '"$dir"' + ("." if framework.searches_subfolders else "/")
        lines = [f"dir={folder}; entry={word(entry)}; step={self.checkpoint.step}"]
        if self.layout and self.layout.key == "nemo":  # its folders lack the logged .ckpt
            lines.append('[ ! -d "$dir/${entry%.ckpt}" ] || entry=${entry%.ckpt}')
        copy = '"$kept/$entry"' if self.layout else '"$kept/$step-$entry"'
        lines.append(f'kept={shelf}{KEPT}; good="$dir/$entry"')
        # The working copy, where there is one, is what the job will load.
        members = 'members=("$good"[.-]*)' if self._one_file_a_rank else 'members=("$good")'
        if self.protected and self.layout:
            lines.append(f'{members}; [ -e "${{members[0]}}" ] || good={copy}')
        elif self.protected:
            lines.append(f"good={copy}")
        return [*lines, members]

    def _wholeness(self) -> list[str]:
        if not self.layout or not self.layout.whole_with:
            return [_WHOLE_FILES]
        sets = [
            " && ".join(f'has "$good"/{glob}' for glob in globs) for globs in self.layout.whole_with
        ]
        whole = " || ".join(f"{{ {each}; }}" if "&&" in each else each for each in sets)
        lines = [f'{whole} ||\n  fail "$good is not whole."']
        if self.layout.weights:
            weights = " || ".join(f'has "$good"/{glob}' for glob in self.layout.weights)
            lines.append(f'{weights} ||\n  fail "$good holds no weights."')
        return lines

    def check_plan(self, framework: Framework, plan: str, *, stops_job: bool) -> RecipeStep:
        """`plan` tells this recipe from any other for the same checkpoint."""
        shelf = '"$dir"' + ("." if framework.searches_subfolders else "/")
        lines = [f"aside={shelf}{ASIDE}/{self._batch(plan)}"]
        if self.layout:
            pattern = word(self.layout.pattern)
            lines += [
                _EACH_LATER.replace("GROUP", str(self.layout.group)).replace("PATTERN", pattern),
                "expected() {",
                '  [ ! -e "$aside"/done ] || fail "the job has saved $1 since this recipe ran."',
                _AHEAD.replace("HORIZON", str(self._horizon())),
                *self._not_saved_again(),
                "}",
                "each_later expected",
            ]
        if framework.extra_check:
            lines.append(framework.extra_check)
        text = "Check that the folder is still as this advice knew it"
        if self._logs and not stops_job:
            globs = (word(re.sub(r"([*?\[\\])", r"\\\1", path)) for path in self._logs)
            lines.append(_NO_WRITER.replace("LOGS", " ".join(globs)))
            text += ", and that nothing on this machine writes the log"
        return RecipeStep(f"{text}. If a check fails, nothing is changed.", "\n".join(lines))

    def _later(self) -> list[Checkpoint]:
        """This run's later checkpoints, without any that lie far ahead of all that it has done."""
        job = self.job
        return [
            other
            for other in job.checkpoints
            if other.step > self.checkpoint.step
            and other.state not in ("missing", "set_aside")
            and (other.kept or other.attempt < job.attempt or other.step <= job.step)
        ]

    def _batch(self, plan: str) -> str:
        known = [(other.step, other.modified) for other in self._later()]
        digest = hashlib.sha256(repr((plan, known)).encode()).hexdigest()[:6]
        return f"attempt-{self.job.attempt}-back-to-{self.checkpoint.step}.{digest}"

    def _horizon(self) -> int:
        """The highest step that this run can have saved while the advice is still good."""
        reached = max([self.job.step, *(other.step for other in self._later())])
        interval = save_interval(self.job.checkpoints, self.job.facts) or self.checkpoint.step or 1
        return (reached // interval + _SAVES_SINCE) * interval

    def _not_saved_again(self) -> list[str]:
        """A later checkpoint that is newer than the advice knew shows a relaunch since."""
        seen = [
            other
            for other in self._later()
            if other.state == "complete" and other.step <= self.job.step and other.kept
        ]
        if not (newest := max((other.modified or 0 for other in seen), default=0)):
            return []
        stamp = f'"$1"{self._stamp}'
        skipped = f"(( at > {seen[-1].step} )) || [ ! -e {stamp} ]"
        return [f"  {skipped} || {_unchanged(stamp, newest)}"]

    def protect(self) -> list[RecipeStep]:
        """It comes before the job is stopped, since a job may save and clean up as it goes."""
        if self.protected:
            return []
        if self.layout is None:
            text = (
                "Copy it before the next save overwrites it. The log must show no save after step"
                f" {self.checkpoint.step}."
            )
            copy = '"$kept/$step-$entry"'
            return [RecipeStep(text, f'mkdir -p "$kept"; [ -e {copy} ] || cp -p "$good" {copy}')]
        text = "Protect it from the job's clean-up with hard links, which take no space."
        links = 'for file in "${members[@]}"; do link "$file" "$kept/${file##*/}"; done'
        return [RecipeStep(text, f'{_LINK}\nmkdir -p "$kept"\n{links}')]

    def put_back(self) -> list[RecipeStep]:
        if self.layout is None:
            return []
        text = "Put its protected copy back, if the job's clean-up has deleted the original."
        links = 'for file in "${members[@]##*/}"; do link "$kept/$file" "$dir/$file"; done'
        return [RecipeStep(text, f"{_LINK}\n{links}" if self.protected else links)]

    def open_journal(self) -> RecipeStep:
        return RecipeStep(f"Start a folder in {ASIDE}, with a script that undoes it all.", _JOURNAL)

    def rewind(self, pointers: str, loads: str | None) -> list[RecipeStep]:
        """Leave it as the checkpoint that any launch, a requeued one too, will load.

        `loads` is the file that a launch reads, in a framework that reads one of a fixed name.
        """
        if self.layout is None:
            return self._rewind_file(loads)
        # The pointers come first: one that names a missing folder starts some jobs from scratch.
        text = f"Make {self.checkpoint.step} the latest, in the files that say which one is."
        move = RecipeStep(
            "Set every later checkpoint aside, so that no launch can load one.",
            f"{_MOVE_LATER}\n{_DONE}",
        )
        return [RecipeStep(text, pointers), move] if pointers else [move]

    def _rewind_file(self, loads: str | None) -> list[RecipeStep]:
        target = word(loads or self.name)
        command = (
            f'put_aside {target}\n[ -e "$dir"/{target} ] ||'
            f' cp "$kept/$step-$entry" "$dir"/{target}\n{_DONE}'
        )
        steps = [RecipeStep("Set the present file aside, and put the copy in its place.", command)]
        if loads is None:
            text = f"If the job would load a newer file than {self.name}, move it away."
            steps.append(RecipeStep(text))
        return steps


def _unchanged(file: str, modified: float) -> str:
    return (
        f"(( $(date -r {file} +%s) <= {int(modified)} )) ||\n"
        f'    fail {file} "has been saved again since this advice. {_FRESH_RECIPE}"'
    )
