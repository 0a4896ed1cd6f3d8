"""Lowers the learning rate inside a checkpoint, where the saved one wins over the config's."""

from __future__ import annotations

from msgspec import Struct

from analysis.advice.recipes.shell import word
from domain.advice import RecipeStep


class SavedRate(Struct, frozen=True):
    """Where a framework's checkpoint holds its rate."""

    files: tuple[str, ...]  # globs inside the checkpoint; "" is the checkpoint, if it is one file
    # For a checkpoint that has none of them. Where this is empty, the recipe refuses to run.
    otherwise: str = ""
    needs: tuple[str, str] | None = None  # where the first file is there, so must the second be
    # Whether the framework itself unpickles these files freely, as it must for what they hold.
    pickled: bool = False
    # Whether the saved peak has to equal the config's to the last digit, or the load fails.
    exact_peak: bool = False


# It reads the originals that `note` has kept, so running it twice cuts the rate once. Each file is
# replaced, not rewritten, so a hard link to it keeps the original. In a distributed checkpoint the
# changed items go to a new file, at which its index is then pointed.
_SCRIPT = """\
import io, os, pickle, re, sys, torch
mode, old, new, *files = sys.argv[1:]
def load(file, **more):
    return torch.load(file, map_location="cpu", weights_only=not PICKLED, **more)
def rates(state, name=""):
    keys = state if isinstance(state, dict) else range(len(state)) if type(state) is list else ()
    for key in keys:
        full = name if isinstance(key, int) else f"{name}.{key}"
        if not isinstance(state[key], float):
            yield from rates(state[key], full)
        elif re.search(r"(param_groups|schedul).*[.]((initial_|max_|_last_)?lr|base_lrs)$", full):
            yield state, key, full.rpartition(".")[2]
def read(file):
    if not file.endswith(".metadata"):
        with open(f"{old}/{file}", "rb") as head:
            return None, load(f"{old}/{file}", mmap=head.read(2) == b"PK")
    with open(f"{old}/{file}", "rb") as stream:
        index, items = pickle.load(stream), {}
    for key, at in index.storage_data.items():
        is_tensor = hasattr(index.state_dict_metadata[key.fqn], "chunks")
        if not is_tensor and re.search("param_groups|schedul|common_state", key.fqn):
            with open(os.path.join(new, os.path.dirname(file), at.relative_path), "rb") as stream:
                stream.seek(at.offset)
                items[key.fqn] = load(io.BytesIO(stream.read(at.length)))
    return index, items
def write(file, index, state):
    with open(f"{new}/{file}.new", "wb") as out:
        if index:
            with open(os.path.join(new, os.path.dirname(file), "rate.distcp"), "ab") as data:
                for key, at in index.storage_data.items():
                    if key.fqn in state:
                        at.relative_path, at.offset = "rate.distcp", data.tell()
                        torch.save(state[key.fqn], item := io.BytesIO())
                        at.length = data.write(item.getvalue())
            pickle.dump(index, out)
        else:
            torch.save(state, out)
    os.replace(f"{new}/{file}.new", f"{new}/{file}")
scale = None
for file in files:
    index, state = read(file)
    found = list(rates(state, os.path.basename(file)))
    if found and scale is None:
        saved = {name: holder[key] for holder, key, name in reversed(found)}
        now = saved.get("_last_lr") or saved.get("lr")
        peak = saved.get("max_lr") or saved.get("base_lrs") or saved.get("initial_lr") or now
        scale = SCALE
    for holder, key, name in found:
        holder[key] = float(f"{holder[key] * scale:.6g}")
    if found and mode == "write":
        write(file, index, state)
if scale is None:
    sys.exit("No learning rate was found in " + ", ".join(files))
if mode == "write":
    print(f"The saved peak rate was {peak:.6g}, and is now {peak * scale:.6g}.")"""

_CHECK = """\
lower_rate() { python - "$@" <<'PYTHON'
SCRIPT
PYTHON
}
rated=()
for file in FILES; do [ ! -f "$file" ] || rated+=("${file#"${good%/*}"/}"); done
NEEDSif (( ${#rated[@]} )); then
  lower_rate check "${good%/*}" "${good%/*}" "${rated[@]}" ||
    fail "the saved rate cannot be read. Run this with the job's own Python on the PATH."
else OTHERWISE; fi"""

_WRITE = """\
if (( ${#rated[@]} )); then
  for file in "${rated[@]}"; do note "$file" -l; done
  lower_rate write "$aside"/originals "$dir" "${rated[@]}"
fi"""


def check(where: SavedRate, scale: str) -> RecipeStep:
    """`scale` is a Python expression in the checkpoint's own `peak` and present rate, `now`."""
    script = _SCRIPT.replace("PICKLED", str(where.pickled)).replace("SCALE", scale)
    script = script.replace("not True", "False").replace("not False", "True")
    needs = ""
    if where.needs:
        present, needed = where.needs
        needs = f'! has "$good"/{present} || has "$good"/{needed} || fail "$good lacks {needed}."\n'
    missing = 'fail "$good has none of the files that hold the rate."'
    command = (
        _CHECK.replace("FILES", " ".join(f'"$good"/{glob}'.rstrip("/") for glob in where.files))
        .replace("NEEDS", needs)
        .replace("OTHERWISE", f"echo {word(where.otherwise)}" if where.otherwise else missing)
        .replace("SCRIPT", script)
    )
    text = "Check that the rate saved in it can be changed. This needs the job's own Python."
    return RecipeStep(text, command)


def write() -> RecipeStep:
    text = "Lower the rate inside the checkpoint, which would silently win over the config."
    return RecipeStep(text, _WRITE)
