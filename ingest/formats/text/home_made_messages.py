"""How a home-made loop might say that it starts, resumes, saves or ends."""

from __future__ import annotations

from ingest.formats.text.message_pattern import (
    ANY_HOST,
    COUNT,
    JOINED,
    LAUNCHER,
    LOADED,
    REST,
    TRAINING,
    Action,
    MessagePattern,
)

_THING = r"(?:checkpoint|ckpt|snapshot|model|state|weights)"
# The end of a checkpoint's path.
_FILE = r"[^\s/]\.(?:pth?|ckpt|safetensors)\b|(?:step|iter|checkpoint)[-_]?\d+/?$"
# A word that takes a message back. Within a path it does not.
_DENIAL = (
    r"(?<![\w/-])(?:not|no|cannot|can't|couldn't|unable|failed|error|if|will(?! resume)|would"
    r"|skip\w*|none|false|to resume)(?![\w/]|-\w)"
)
_AFFIRMS = (
    rf"^(?!.{{0,400}}?(?:{_DENIAL}|(?<!\w)--\w|(?<![\w/])(?:down|up)load|from stage"
    r"|after (?:eval|valid))).*?"
)
_WHOLE_RUN = (
    r"^(?!.{0,400}?(?:epoch|stage|phase|fold|round|tokenizer) ?\W?\d{0,9}\W{0,9}"
    r"(?:(?:pre)?training|fine-?tuning)).*?"
)
_IS_OVER = (
    r"(?:is |has )?(?:completed?|finished|done)"
    r"(?:\W*$|[!.,]| in | after | succ| (?:at |on )?\d{4}-\d)"
)
# "Training is over" in other languages, by its hint.
_OVER_ABROAD = {
    "nement": "entra[iî]nement termin[eé]",
    "entrenamiento": "entrenamiento (?:completado|finalizado|terminado)",
    "treinamento": "treinamento (?:conclu[ií]do|finalizado)",
    "abgeschlossen": "training abgeschlossen",
    "학습": "학습 ?(?:완료|종료)",
    "学習": "学習(?:完了|終了)",
    "обучение": "обучение завершено",
}


def _home_made(action: Action, hint: str, pattern: str, stage: int = JOINED) -> MessagePattern:
    return MessagePattern(action, hint, pattern, stage=stage, generic=True)


HOME_MADE_MESSAGES = (
    _home_made(
        "resume",
        "resum",
        _AFFIRMS + r"\bresum(?:ing|ed|e training|e from)\b"
        r"(?:.{0,40}?\b(?:from|at|step|epoch|iter\w*)\b|.{0,12}: )",
    ),
    _home_made(
        "resume",
        "starting",
        _AFFIRMS + r"\b(?:re)?starting (?:training )?from (?:global[ _])?(?:step|iter\w*)\W{1,3}\d",
    ),
    _home_made(
        "resume",
        "[resume]",
        rf"\[resume\](?!.{{0,400}}?{_DENIAL}).{{0,200}}?\b(?:step|iter)\W{{1,3}}\d",
    ),
    _home_made("resume", "resuming", _AFFIRMS + r"\bcheckpoint\b.{0,300}\bresuming\W*$"),
    _home_made(
        "resume", "restarting", _AFFIRMS + r"\brestarting from (?:\w+ )?(?:checkpoint|ckpt)"
    ),
    _home_made(
        "resume",
        "continuing",
        _AFFIRMS + r"\bcontinuing (?:training )?from (?:\w+ )?(?:step|iter|checkpoint)",
    ),
    _home_made(
        "resume",
        "loaded",
        _AFFIRMS + r"\b(?:loaded (?:from )?(?:checkpoint|ckpt|snapshot)|checkpoint loaded)\b"
        r".{0,300}\b(?:step|iter\w*)\W{1,3}\d",
    ),
    _home_made(
        "resume",
        "restor",
        _AFFIRMS
        + r"\brestor(?:ed|ing) (?:\w+ ){0,2}(?:from |checkpoint ).{0,300}(?:step|iter\w*)\W{0,3}\d",
    ),
    _home_made(
        "load",
        "load",
        _AFFIRMS + rf"\bload(?:ing|ed) (?:from )?(?:checkpoint|ckpt)(?: from|:) {REST}",
        LOADED,
    ),
    _home_made("banner", "namespace(", r"\bNamespace\(\w+=", LAUNCHER),
    _home_made("fresh", "from scratch", r"\b(?:start|train)(?:ing)? (?:\w+ ){0,3}from scratch"),
    _home_made(
        "banner",
        "training",
        r"^\W*(?:start(?:ing)?|begin(?:ning)?) (?:the )?(?:pre-?)?training(?: loop| run)?\W*$",
        TRAINING,
    ),
    _home_made(
        "save",
        "saved",
        _AFFIRMS + rf"(?:\bsaved (?:\w+ ){{0,3}}{_THING}|{_THING}(?: \w+){{0,3}} saved)\b",
    ),
    _home_made(
        "save",
        "saved",
        _AFFIRMS + rf"\bsaved:? (?:\S+ ){{0,6}}\S{{0,400}}?(?:{_FILE})|\(best, saved\)",
    ),
    _home_made("save", "wrote", _AFFIRMS + rf"\bwrote (?:checkpoint|ckpt|\S{{0,400}}?(?:{_FILE}))"),
    _home_made("save", "written", _AFFIRMS + r"\b(?:checkpoint|ckpt) written\b"),
    _home_made("save", "checkpoint", r"\bcheckpoint\]?(?: step[ =]\d+)? -> \S"),
    _home_made("save", "ckpt", r"\bckpt\]?(?: step[ =]\d+)? -> \S"),
    _home_made("save", "[save]", rf"\[save\] \S{{0,400}}?(?:{_FILE})"),
    _home_made(
        "save_begin",
        "saving",
        _AFFIRMS
        + rf"(?<!finished )\bsaving (?:(?:\w+ ){{0,3}}{_THING}\b|to .{{0,400}}?(?:{_FILE}))",
    ),
    _home_made("save_begin", "writing", _AFFIRMS + r"\bwriting (?:checkpoint|model to)\b"),
    _home_made("finish", "training", rf"{_WHOLE_RUN}\b(?:pre)?training {_IS_OVER}"),
    _home_made("finish", "tuning", rf"{_WHOLE_RUN}\bfine-?tuning {_IS_OVER}"),
    _home_made("finish", "training ended", r"\btraining ended after +\d+ epochs"),
    # DeepSpeed's launcher
    _home_made("exited", "exits successfully", r"Process \d+ exits successfully"),
    _home_made(
        "finish", "early", r"^\W*(?:stopping_early: |early stopping(?: triggered| at |\W*$))"
    ),
    _home_made(
        "finish",
        "training",
        r"^\W*(?:(?:finished|done) training(?:\W*$| in \d| after \d)|total training time\b)",
    ),
    _home_made("finish", "end of training", r"^\W*end of training\b(?! epoch| step)"),
    MessagePattern(
        "finish",
        "done",
        r"^\W*(?:all )?done(?:\W*$|\b.{0,200}?\b(?:final|total|wall))",
        generic=True,
        at_total=True,
    ),
    _home_made("died", "interrupted", r"^\W*training (?:was )?interrupted\b(?!.*resum)"),
    _home_made("finish", "all epochs", r"^\W*all epochs (?:completed?|finished|done)\b"),
    _home_made("finish", "训练", r"^\W*(?:模型|预)?训练已?(?:完成|结束)(?:\W|$)"),
    *(_home_made("finish", hint, rf"^\W*{words}\W*$") for hint, words in _OVER_ABROAD.items()),
    _home_made("rank_host", "host", rf"\bhost(?:name)? ?[:=] ?{ANY_HOST}"),
    _home_made("rank_host", "running on", rf"\brunning on (?:host:? |node:? )?{ANY_HOST}\W*$"),
    _home_made("fact", "world", r"\bworld[ _]size ?[:=] ?(?P<devices>\d+)"),
    _home_made(
        "fact",
        "param",
        rf"\b(?:number of|total|model) param(?:eter)?s ?[:=] *(?P<parameters>{COUNT})",
    ),
)
