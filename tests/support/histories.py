"""Repositories with a past: real git, and a suite that has been corrected and released."""

import os
import shutil
import subprocess

from tests.support.measuring import answers, cases, run
from tests.support.repo import Repo


def git(repo, *arguments, status=0):
    own = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    own |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_EDITOR": "true"}
    command = ["git", "-c", "maintenance.auto=false", *map(str, arguments)]
    done = subprocess.run(command, cwd=repo.root, env=own, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout.strip()


def start_git(repo):
    git(repo, "init", "--initial-branch", "main")
    settings = {"user.name": "author", "user.email": "author@example.com", "commit.gpgSign": "no", "tag.gpgSign": "no"}
    for key, value in settings.items():
        git(repo, "config", key, value)
    return repo


def commit(repo):
    git(repo, "add", "--all")
    git(repo, "commit", "--message", "a change")
    return git(repo, "rev-parse", "HEAD")


def clone(repo, folder, *options):
    git(repo, "clone", *options, repo.root, folder)
    return Repo(folder)


def copy(repo, folder):
    return Repo(shutil.copytree(repo.root, folder))


def bless(repo, name):
    return repo.json("bless", name, "--reason", "in production", "--by", "owner")


def activate(repo, name):
    return repo.json("activate", name, "--yes", "--by", "owner")


def release(repo, name, called, *options):
    return repo.json("release", name, "--name", called, "--by", "owner", *options)


def correct(repo, case, reference="no"):
    """Relabel a case, and freeze and approve that."""
    repo.json("patch", "qa", case, "--reference", reference, "--reason", f"{case} was mislabelled")
    return repo.freeze("correction", approve=True)


def released(repo, **settings):
    """20 cases. `old` is wrong on 0 to 9 and is the baseline; `new` is wrong on 0 and is released as `first`. Then
    c0000 becomes "no" in 1.1.0, where `new` is released as `second`, and `bad` is rejected and then waived through."""
    repo.draft(cases(20, topic=lambda n: "ab"[n % 2]), **{"slices": {"topic": {"by": "topic"}}} | settings)
    repo.record(old=answers(20, range(10)), new=answers(20, [0]), bad=answers(20, range(20)))
    repo.freeze()
    bless(repo, run(repo, "qa", "old")["run"])
    release(repo, run(repo, "qa", "new")["run"], "first")
    activate(repo, correct(repo, "c0000"))
    release(repo, run(repo, "qa", "new", "--reuse")["run"], "second")
    bad = run(repo, "qa", "bad")["run"]
    release(repo, bad, "refused", "--reject", "--reason", "it is worse")
    repo.json("waive", bad, "--slice", "all", "--owner", "owner", "--reason", "it is cheap", "--by", "owner")
    release(repo, bad, "waived")
    return repo


def problems(repo, *command, status=1):
    return "\n".join(found["problem"] for found in repo.json(*command, status=status)["problems"])
