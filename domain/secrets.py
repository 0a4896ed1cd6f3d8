"""Masks credentials in log lines and settings before anything stores or shows them."""

from __future__ import annotations

import re
from functools import lru_cache

MASK = "***"
_MAX_REMEMBERED = 300  # characters of a line

# "token" is also what models read, so a name must end in it, and tokenizers' own tokens are let
# through.
_SECRET_NAME = re.compile(
    r"(?:secret|passw(?:or)?d|passphrase|credentials?|authorization|cookie|connection_string"
    r"|webhook(?:_url)?|_pass|(?:^|_)(?:pwd|auth|dsn|sig|signature|token|pat)"
    r"|(?:access|auth|api|hf|hub|session|refresh)token"
    r"|(?:api|access|secret|private|account|license|subscription|auth|wandb|comet|openai"
    r"|encryption|signing)_?key(?:_id)?)$"
)
_MODEL_TOKEN = re.compile(
    r"(?:^|_)(?:[be]o[sdt]|pad|unk|sep|cls|mask|special|image|video|audio|start|end|stop|next|first"
    r"|last|per|extra|max|num)_token$|(?:forward|backward|first|second|single|per)_pass$"
)
_NOT_SECRET = re.compile(
    r"none|null|true|false|\*+|<\w*>?|\$\{?\w+\}?|-?\d{1,3}(?:\.\d+)?|", re.IGNORECASE
)

# How every such name ends, in lower case: most lines have none, and are let through at once.
_NAME_ENDING = re.compile(
    r"(?:key(?:id)?|token|secret|pass(?:w(?:or)?d|phrase)?|pwd|auth(?:orization)?|credentials?"
    r"|cookie|sig(?:nature)?|dsn|webhook(?:url)?|connection.{0,9}string|pat)(?![a-z])"
)
_ASSIGNMENT = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]{3,80})"""
    r"""(?P<sign>\\?["']?[ \t]{0,40}(?:[=:]|\.{3,80} )[ \t]{0,40}|["'], ["']|[ \t]{1,8})"""
    r"""(?=(?P<lead>\\?["']?(?:Bearer |Basic |Token )?)"""
    r"""(?P<value>(?<=")[^"\\]{1,4000}|(?<=')[^'\\]{1,4000}|[^\s"',;&)}\\]{1,4000}))"""
)
# Each row: text that must be in the line, and a pattern whose first group stays. Where that text is
# common, the pattern begins with a letter, which `re` can skip ahead to.
_SHAPES = [
    ("://", r"(://[^\s/:@]{0,200}:)[^\s/]{1,400}(?=@)"),
    ("://", r"(://)[\w-]{20,400}(?=@)"),
    ("hooks.slack.com", r"(hooks\.slack\.com/)[\w/-]+"),
    ("/api/webhooks/", r"(/api/webhooks/)[\w/-]+"),
    ("Bearer ", r"(Bearer )[\w.~+/=-]{12,}"),
    (" login", r"((?:wandb|swanlab) login(?: --?[\w-]{1,20}){0,4} )\w{20,}"),
    ("hf_", r"()\bhf_[A-Za-z0-9]{30,}"),
    ("wandb_v", r"()\bwandb_v\d_\w{30,}"),
    ("sk-", r"()(?<![\w-])sk-[\w-]{20,}"),
    ("gh", r"()gh(?<!\wgh)[pousr]_[A-Za-z0-9]{30,}"),
    ("_pat_", r"()\bgithub_pat_\w{30,}"),
    ("glpat-", r"()\bglpat-[\w-]{20,}"),
    ("nvapi-", r"()\bnvapi-[\w-]{20,}"),
    ("xox", r"()\bxox[abprs]-[\w-]{10,}"),
    ("IA", r"()A(?<!\wA)[KS]IA[A-Z0-9]{16}\b"),
    ("AIza", r"()\bAIza[\w-]{35}"),
    ("eyJ", r"()(?<![\w-])eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]+"),
    ("PRIVATE KEY", r"(BEGIN [A-Z ]{0,20}PRIVATE KEY-{0,5}).+"),
]


def mask_line(text: str) -> str:
    """The line with every credential that can be recognised, by its name or its shape, replaced."""
    return _remembered(text) if len(text) <= _MAX_REMEMBERED else _mask(text)


def _mask(text: str) -> str:
    for hint, shape in _SHAPES:
        if hint in text:
            text = re.sub(shape, rf"\1{MASK}", text)
    if not _NAME_ENDING.search(text.lower()):
        return text
    parts, done = [], 0
    for match in _ASSIGNMENT.finditer(text):
        if match.start("value") >= done and _assigns_secret(match):
            parts += [text[done : match.start("value")], MASK]
            done = match.end("value")
    return "".join(parts) + text[done:]


# Every launch and rank of a job prints much the same lines.
_remembered = lru_cache(maxsize=1 << 14)(_mask)


def mask_setting(key: str, value: str) -> str:
    """A setting's value, masked whole if its key names a credential."""
    return (
        MASK
        if _names_secret(key) and not _NOT_SECRET.fullmatch(value.strip("\"' "))
        else mask_line(value)
    )


@lru_cache(maxsize=1 << 12)
def _names_secret(name: str) -> bool:
    if not _NAME_ENDING.search(name.lower()):
        return False
    words = re.sub(r"[^a-z0-9]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()).strip("_")
    return bool(_SECRET_NAME.search(words)) and not _MODEL_TOKEN.search(words)


def _assigns_secret(match: re.Match[str]) -> bool:
    name, value = match["name"], match["value"]
    # With no sign between them, "token expired" is prose, unlike "--token abc" or a long random
    # word.
    loose = match["sign"].isspace() or "," in match["sign"]
    flag = name.startswith("--") and not value.startswith("-")
    if loose and not (flag or (len(value) >= 20 and value.isalnum())):
        return False
    return _names_secret(name) and not _NOT_SECRET.fullmatch(value)
