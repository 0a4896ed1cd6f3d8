import random

import pytest

from ingest.formats.text import arrow_use, chatter, shapes
from ingest.formats.text.masking import masked_lines
from ingest.formats.text.shapes import BLANK, SHAPES
from tests.ingest.formats.text.printers import FRAMEWORKS, eventful, log_of
from tests.ingest.formats.text.reading import read


def words(count, chance):
    for _ in range(count):
        word = "".join(chance.choices("bcdfghjklmpqvwxz", k=9))
        yield chance.choice(["", "2025-03-01 12:00:00,5 ", "\x1b[1m7: "]) + f"then {word} came\n"


def nccl(chance):
    return (
        f"gpu-7:811:902 [3] NCCL INFO AllReduce: opCount {chance.getrandbits(20):x} sendbuff"
        f" 0x{chance.getrandbits(47):x} count 1024 datatype 7 op 0 root 0"
        f" comm 0x{chance.getrandbits(47):x} [nranks=8] stream 0x{chance.getrandbits(47):x}\n"
    )


def mistaken(data):
    """The lines that are ruled out, though they mean something."""
    lines = list(set(masked_lines(data + b"\n")))
    ruled_out = [line for line, out in zip(lines, chatter.is_chatter(lines), strict=True) if out]
    return [
        line
        for line in ruled_out
        if (shape := SHAPES[line]) is BLANK
        or any((shape.speaks, shape.alarm, shape.heading, shape.seams, not shape.text))
    ]


def test_noise_is_ruled_out():
    chance = random.Random(0)
    noise = "".join([*words(50, chance), *(nccl(chance) for _ in range(50))])
    assert all(chatter.is_chatter(masked_lines(noise.encode())))


def test_no_line_that_means_something_is_ruled_out_whole_or_torn():
    chance = random.Random(0)
    lines = "".join([eventful(), *map(log_of, FRAMEWORKS)]).splitlines()
    torn = [line[chance.randrange(len(line) + 1) :][: chance.randrange(90)] for line in lines * 2]
    assert mistaken("\n".join(lines + torn).encode()) == []


def test_nor_is_any_in_real_logs(corpus):
    files = sorted(path for path in (corpus / "text").glob("*/*/*") if path.is_file())
    assert mistaken(b"\n".join(path.read_bytes()[:40_000] for path in files)) == []


@pytest.mark.parametrize(
    "story",
    [
        ["using device cuda\n", "step 9 loss 3.5\nValueError: no\n", "using device cuda\n"],
        ["step  loss  lr\n", "10  3.5  0.1\n", "20  3.25  0.1\n"],
    ],
    ids=["opening words", "table"],
)
@pytest.mark.parametrize("cut", [False, True])
def test_ruling_out_changes_no_result(story, cut, monkeypatch):
    monkeypatch.setattr(arrow_use, "LOADING_SECONDS", 0)
    chance = random.Random(0)
    log = "".join(part + "".join(words(40, chance)) for part in story)

    def summaries(threshold):
        monkeypatch.setattr(chatter, "WORTH_SIFTING", threshold)
        shapes.SHAPES.clear()
        return [segment.summary() for segment in read(log, [len(log) // 2] * cut)]

    assert summaries(1) == summaries(10**9)


def test_lines_that_differ_only_in_an_address_share_a_shape():
    first, second, other = masked_lines(b"comm 0x7fab12 8x7b\ncomm 0xde0c9f 8x7b\n0xfacetious\n")
    assert (first, other) == (second, b"0xfacetious")
    assert first.endswith(b"0x0b")


def test_bars_that_differ_only_in_a_partly_filled_cell_share_a_shape():
    lines = masked_lines("12%|█▏  |\n17%|█▊  |\nloss ▁▇\n".encode())
    assert [line.decode() for line in lines] == ["00%|██  |", "00%|██  |", "loss ▁▇"]
