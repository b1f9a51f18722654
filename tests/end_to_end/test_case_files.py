"""Files as inputs, from `init` to `erase`."""

import base64
import json
import shutil
import struct
import zipfile
import zlib

import pytest

from tests.support.endpoint import chat, message, verdict
from tests.support.histories import clone, commit, git, start_git
from tests.support.repo import Repo

QUESTION = "Which shade of grey fills the whole of this picture?"
CASES = {"file": "cases.jsonl", "input": ["question", "picture"], "files": ["picture"]}
PDF, WAV = b"%PDF-1.4 a contract", b"RIFF\0\0\0\0WAVEfmt "


def png(shade, padding=0):
    """A picture of 40 by 40 grey pixels."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    head, pixels = struct.pack(">IIBBBBB", 40, 40, 8, 0, 0, 0, 0), zlib.compress((b"\0" + bytes([shade]) * 40) * 40)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", head) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"") + bytes(padding)


def url(content, kind="image/png"):
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def put(repo, name, content):
    (repo.folder / name).parent.mkdir(parents=True, exist_ok=True)
    (repo.folder / name).write_bytes(content)
    return name


def draft(repo, shades=(1, 2, 3), **settings):
    rows = [
        {"id": f"c{n}", "question": QUESTION, "picture": put(repo, f"pics/p{n}.png", png(shade)), "reference": shade}
        for n, shade in enumerate(shades)
    ]
    repo.draft(rows, **{"cases": CASES} | settings)
    return rows


def look(call):
    """A model that is right only if it is sent the picture, as a picture."""
    parts = call.prompt
    (sent,) = [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]
    return str(next(shade for shade in range(256) if url(png(shade)) == sent))


def holders(root, content):
    """Every file below a folder that has this content, raw or as base64, also inside a zip file."""
    found = []
    for path in (path for path in root.rglob("*") if path.is_file()):
        texts = [path.read_bytes()]
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                texts = [archive.read(name) for name in archive.namelist()]
        if any(content in text or base64.b64encode(content) in text for text in texts):
            found.append(path.relative_to(root).as_posix())
    return sorted(found)


def test_content_is_the_case_and_a_version_keeps_its_own(repo, endpoint):
    endpoint.reply = look
    rows = draft(repo)
    repo.write("systems.yaml", {"s": endpoint.system()})
    first = repo.freeze()
    assert repo.run()["rows"][0]["estimate"] == 1
    assert endpoint.calls[0].prompt[1] == {"type": "text", "text": f"\n\n{QUESTION}"}
    assert len(holders(repo.root, png(1))) == 2  # the draft's and the version's, and none in the run

    (repo.folder / "pics/p0.png").rename(repo.folder / "renamed.jpeg")
    repo.write("cases.jsonl", [rows[0] | {"picture": "renamed.jpeg"}, *rows[1:]])
    assert "nothing to freeze" in repo.refused("freeze", "qa", "--reason", "renamed", "--by", "author")

    put(repo, "pics/p1.png", png(200))
    (edit,) = repo.json("diff", first, "qa@draft")["edits"]
    assert edit["id"] == "c1" and edit["old"] != edit["new"] and "pics/p1.png" in json.dumps(edit["new"])
    endpoint.calls.clear()
    assert repo.run("--reuse", suite="qa@draft")["rows"][0]["estimate"] == pytest.approx(2 / 3)
    assert [look(call) for call in endpoint.calls] == ["200"]

    shutil.rmtree(repo.folder / "pics")
    run = repo.run()
    assert run["rows"][0]["estimate"] == 1
    assert repo.json("cases", run["run"])["rows"][0]["input"]["picture"].startswith("pics/p0.png (")
    assert repo.cli("report", "qa", "--out", "page.html").status == 0
    assert url(png(2)) in (repo.root / "page.html").read_text()

    assert repo.json("verify")["ok"]
    next((repo.folder / "v1.0.0/case-files").glob("*.png")).write_bytes(png(99))
    assert "was edited" in repo.json("verify", status=1)["problems"][0]["problem"]


def test_each_party_gets_files_in_its_own_form(repo, endpoint):
    def reply(call):
        if call.body.get("model") == "j":
            return verdict(1)
        return message("ok") if call.path.endswith("messages") else chat("ok")

    endpoint.reply = reply
    files = [put(repo, "a.png", png(1)), put(repo, "b.pdf", PDF), put(repo, "c.txt", b'say "hi"\r\n')]
    repo.write("code.py", "from pathlib import Path\n"
        "def answer(given): return [Path(path).read_bytes().hex() for path in given['files']]\n"
        f"def grade(case, output): return Path(case.input['files'][1]).read_bytes() == {PDF!r}\n")  # fmt: skip
    graders = {
        "judge": endpoint.judge("{{ input }} | {{ output }}"),
        "code": {"kind": "python", "call": "code.py:grade"},
    }
    cases = {"file": "cases.jsonl", "input": ["ask", "files"], "files": ["files"]}
    repo.draft([{"id": "c", "ask": "Why?", "files": files}], cases=cases, graders=graders)
    systems = {
        "claude": endpoint.system(kind="anthropic", prompt="See {{ input.files[0] }} and {{ input.files[2] }}."),
        "service": {"kind": "http", "url": endpoint.url, "output": "model"},
        "function": {"kind": "python", "call": "code.py:answer"},
    }
    repo.write("systems.yaml", systems)
    repo.freeze()

    assert [row["estimate"] for row in repo.run(system="claude")["rows"]] == [1, 1]
    asked, judged = endpoint.calls
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(png(1)).decode()}
    assert [part.get("text") or part["source"] for part in asked.prompt] == ["See ", source, ' and say "hi"\n.']
    assert [part["type"] for part in judged.prompt] == ["text", "image_url", "text", "file", "text"]
    assert judged.prompt[3]["file"]["file_data"] == url(PDF, "application/pdf")
    assert json.loads(judged.prompt[4]["text"].split(" | ")[0])["files"] == ["[file 1]", "[file 2]", 'say "hi"\n']

    repo.run(system="service")
    assert endpoint.calls[2].body["input"]["files"] == [url(png(1)), url(PDF, "application/pdf"), 'say "hi"\n']
    run = repo.run(system="function")["run"]
    assert repo.json("cases", run)["rows"][0]["output"] == [png(1).hex(), PDF.hex(), b'say "hi"\n'.hex()]
    assert holders(repo.root / ".eval-pipeline", png(1)) == []


def test_pictures_in_messages_are_never_text_and_never_priced_as_text(repo, endpoint):
    endpoint.reply = lambda call: verdict(1) if call.body["model"] == "j" else "ok"
    large = png(1, padding=600_000)  # as text, 200,000 tokens
    urls = {"path": put(repo, "a.png", large), "inline": url(png(2))}
    rows = [
        {"id": name, "input": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": given}}]}]}
        for name, given in urls.items()
    ]
    price = {"price": {"input": 10, "output": 0}}
    settings = {"cases": {"file": "cases.jsonl", "files": ["input"]}}
    repo.start(
        rows, endpoint.system(**price), graders={"j": endpoint.judge("{{ input }} {{ output }}", **price)}, **settings
    )
    assert repo.run("--max-cost", "0.1")["rows"][0]["estimate"] == 1
    for model in "mj":
        parts = [part for call in endpoint.calls if call.body["model"] == model for part in call.prompt]
        assert {part["image_url"]["url"] for part in parts if "image_url" in part} == {url(large), url(png(2))}
        assert not any("base64" in part.get("text", "") for part in parts)


def test_a_conversation_stores_no_picture_and_every_party_gets_it(repo, endpoint):
    endpoint.reply = lambda call: verdict(1) if call.body["model"] == "j" else "go on"
    repo.write("code.py", "from pathlib import Path\n"
        "class Tools:\n"
        "    def __init__(self, case): self.state = Path(case['scan']).read_bytes().hex()\n"
        "    def noop(self): return ''\n"
        "def answer(given): return Path(given['input']['picture']).read_bytes().hex()[::-1]\n")  # fmt: skip
    row = {"id": "c", "question": "What?", "picture": put(repo, "a.png", png(1)), "scan": put(repo, "b.pdf", PDF)}
    user = {"model": "u", "base_url": endpoint.url, "prompt": "You hold {{ scan }}.", "max_turns": 2}
    repo.draft(
        [row],
        cases=CASES | {"files": ["picture", "scan"]},
        environment={"user": user, "tools": "code.py:Tools"},
        graders={"j": endpoint.judge("{{ output }}")},
    )
    repo.write("systems.yaml", {"s": endpoint.system(), "f": {"kind": "python", "call": "code.py:answer"}})
    repo.freeze()
    assert repo.run()["rows"][0]["estimate"] == 1
    assert [call.body["model"] for call in endpoint.calls] == list("mumj")
    for call in endpoint.calls:
        sent = json.dumps(call.body)
        assert (url(PDF, "application/pdf") in sent) == (call.body["model"] == "u")
        assert f'"url": "{url(png(1))}"' in sent and "$file" not in sent
    output = repo.json("cases", repo.run(system="f")["run"])["rows"][0]["output"]
    assert (output["text"], output["state"]) == (png(1).hex()[::-1], PDF.hex())
    assert output["messages"][0]["content"].startswith("a.png (")
    assert not any("base64" in text for (text,) in repo.sql("SELECT output::VARCHAR FROM outputs"))


def test_bad_files_are_refused_before_any_call(repo, endpoint, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside") / "private.txt"
    outside.write_text("private")
    rows = draft(repo)
    (repo.folder / "link.txt").symlink_to(outside)
    with (repo.folder / "huge.png").open("wb") as file:
        file.truncate(50_000_001)
    repo.write("systems.yaml", {"s": endpoint.system(kind="anthropic")})
    for name, problem in {
        "gone.png": "is not there",
        str(outside): "leads out of",
        f"../../../{outside.parent.name}/private.txt": "leads out of",
        "link.txt": "leads out of",
        put(repo, ".keys/a.json", b"{}"): "is hidden",
        put(repo, "a.png", b"no picture"): "of no supported type",
        "pics": "no regular file",
        "huge.png": "over 50 MB",
    }.items():
        repo.write("cases.jsonl", [rows[0], rows[1] | {"picture": name}])
        error = repo.json("run", "qa@draft", "--system", "s", status=2)["error"]
        assert "cases.jsonl, row 2" in error and problem in error
    repo.write("cases.jsonl", [rows[0], rows[1] | {"picture": put(repo, "a.wav", WAV)}])
    assert "takes no audio" in repo.json("run", "qa@draft", "--system", "s", status=2)["error"]
    repo.draft(rows, cases=CASES | {"input": "question"})
    assert "Add it to `cases.input`" in repo.json("run", "qa@draft", "--system", "s", status=2)["error"]
    assert not endpoint.calls


def test_ignored_files_stay_out_of_git_and_travel_in_a_bundle(tmp_path, endpoint):
    endpoint.reply = look
    (tmp_path / "a").mkdir()
    repo = start_git(Repo(tmp_path / "a"))
    draft(repo)
    repo.write(".gitignore", "pics/\n")
    repo.write("systems.yaml", {"s": endpoint.system()})
    repo.freeze()
    commit(repo)
    other = clone(repo, tmp_path / "b")
    assert holders(other.root, png(1)) == []
    assert "'pics/p0.png' is missing here" in other.json("run", "qa", "--system", "s", status=2)["error"]
    assert not endpoint.calls
    assert not other.json("verify", status=1)["ok"]

    shutil.rmtree(repo.folder / "pics")
    assert repo.run()["rows"][0]["estimate"] == 1
    repo.json("export", "qa", "--out", "all.zip")
    assert "all.zip" in holders(repo.root, png(3)) and not git(repo, "status", "--porcelain", "all.zip")
    assert other.json("verify", repo.root / "all.zip")["ok"]


@pytest.mark.parametrize("kept", ["git", "store"])
def test_erase_takes_a_file_unless_another_case_has_it(tmp_path, kept):
    repo = start_git(Repo(tmp_path))
    draft(repo, (1, 2, 2, 3), keep_cases=kept)
    repo.freeze()
    assert ("p0.png" in git(repo, "status", "--porcelain", "-uall")) == (kept == "git")
    (tmp_path / "copy.png").write_bytes(png(1))

    def erase(case, status=0):
        return repo.json("erase", "qa", case, "--reason", "asked", "--by", "me", "--yes", status=status)

    assert erase("c0", 4)["remaining"] == holders(tmp_path, png(1)) == ["copy.png"]
    assert holders(tmp_path, b"p0.png") == []
    assert "Other cases have the content of 1 of its files" in " ".join(erase("c1")["notes"])
    assert repo.json("verify")["ok"]
    erase("c2")
    assert holders(tmp_path, png(2)) == []
    assert len(holders(tmp_path, png(3))) == 2 and repo.json("verify")["ok"]


def test_versions_verify_after_a_file_is_erased_from_only_one_of_them(repo):
    draft(repo, (1, 2))
    repo.freeze()
    draft(repo, (2, 3))
    repo.freeze()
    repo.json("erase", "qa", "c0", "--reason", "asked", "--by", "me", "--yes")
    assert [name.split("/")[2] for name in holders(repo.root, png(2))] == ["v1.0.0"]
    assert repo.json("verify")["ok"]


def test_a_holdouts_files_are_sealed_until_it_retires_them(tmp_path, endpoint):
    endpoint.reply = look
    repo = start_git(Repo(tmp_path))
    (tmp_path / "pics").mkdir()
    for shade in range(12):
        (tmp_path / f"pics/{shade}.png").write_bytes(png(shade))
    lines = [f"c{shade},{QUESTION} ({shade % 2}),pics/{shade}.png,{shade}\n" for shade in range(12)]
    (tmp_path / "sheet.csv").write_text("id,question,image,answer\n" + "".join(lines))
    assert repo.json("init", "qa", "--from", "sheet.csv")["columns"]["input"] == ["question", "image"]
    repo.write("systems.yaml", {"s": endpoint.system()})
    repo.json("split", "qa", "--share", "0.5")
    kept = {json.loads(line)["id"] for line in (repo.folder / "cases.jsonl").read_text().splitlines()}
    secret = [shade for shade in range(12) if f"c{shade}" not in kept]

    (tmp_path / "copy.png").write_bytes(png(secret[0]))
    assert "copy.png" in repo.json("freeze", "qa-holdout", "--reason", "first", status=2)["error"]
    (tmp_path / "copy.png").unlink()
    repo.json("freeze", "qa-holdout", "--reason", "first")  # the same question of other pictures is no leak
    assert repo.run(suite="qa-holdout")["rows"][0]["estimate"] == 1
    assert all(name.startswith(".git/eval-pipeline/sealed/") for n in secret for name in holders(tmp_path, png(n)))

    (revealed,) = repo.json("reveal", "qa-holdout", f"c{secret[0]}", "--reason", "to see")["rows"]
    assert revealed["input"]["image"].startswith(f"files/{secret[0]}-")
    repo.json("retire", "qa-holdout", "--to", "qa")
    run = repo.run(suite="qa@draft")["rows"][0]
    assert (run["estimate"], run["n"]) == (1, len(kept) + 1)
    assert repo.cli("leakage", "qa-holdout").status == 1  # its frozen version still has that case
    assert repo.json("verify")["ok"]


def test_freezing_a_holdout_seals_its_files_and_erase_names_none(tmp_path):
    repo = start_git(Repo(tmp_path))
    draft(repo, role="holdout", leakage={"sources": ["train.txt"]})
    repo.write("train.txt", "something else\n")
    repo.freeze()
    assert [name.split("/")[3] for name in holders(tmp_path, png(1))] == ["cases", "drafts"]
    assert all(name.startswith(".git/eval-pipeline/sealed/") for name in holders(tmp_path, b"p0.png"))
    erased = repo.cli("erase", "qa", "c0", "--reason", "asked", "--yes", "--json")
    assert erased.status == 0 and "p0.png" not in erased.out
    assert holders(tmp_path, png(1)) == holders(tmp_path, b"p0.png") == [] and repo.json("verify")["ok"]
