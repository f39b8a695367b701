"""Runs the manual's examples, a page at a time, in a folder that holds only `examples`."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import pkdsl

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/*.md"))]
SLOW_PAGES = {
    "README.md",
    "docs/bayesian.md",
    "docs/diagnostics.md",
    "docs/distillation.md",
    "docs/many-fits.md",
    "docs/questionnaires.md",
    "examples/README.md",
}


def blocks_of(page):
    return re.findall(r"^```(pkm|python|sh)\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def mark_if_slow(page):
    return pytest.param(page, marks=[pytest.mark.slow] if name_of(page) in SLOW_PAGES else [])


@pytest.mark.parametrize("page", [mark_if_slow(page) for page in PAGES if blocks_of(page)], ids=name_of)
def test_examples_run(page, tmp_path, monkeypatch, request):
    if page.name == "bayesian.md":
        request.getfixturevalue("h5py")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, text in blocks_of(page):
        if language == "pkm":
            assert not pkdsl.compile(text).checked.warnings
            if named := re.match(r"# (\w+\.pkm)\n", text):
                Path(named[1]).write_text(text, encoding="utf-8")
        elif language == "python":
            exec(text, names)
        for line in text.splitlines() if language == "sh" else ():
            program, *words = shlex.split(line)
            words = words if program == "python" else ["-m", program, *words]
            done = subprocess.run([sys.executable, *words], capture_output=True, encoding="utf-8")
            assert done.returncode == 0, f"{line}\n{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize("script", ["commands.py", "textmate.py"])
def test_generated_files_are_current(script):
    names = runpy.run_path(str(ROOT / "scripts" / script))
    assert names["TARGET"].read_text(encoding="utf-8") == names["text"](), f"run python scripts/{script}"


def unmentioned(names, page):
    code = " ".join(re.findall(r"`[^`\n]+`", (ROOT / "docs" / page).read_text(encoding="utf-8")))
    return {name for name in names if not name.startswith("_")} - set(re.findall(r"\w+", code))


def test_the_references_are_complete(examples):
    fit = pkdsl.load(examples / "theophylline.pkm").fit(examples / "theophylline.csv")
    assert not unmentioned(fit.summary(), "run-folder.md")
    assert not unmentioned(pkdsl.library(), "library.md")
    members = {*pkdsl.__all__, *dir(pkdsl.Model), *dir(pkdsl.Fit)}
    assert not unmentioned(members - {"stored", "values_from"}, "python.md")  # those two serve the package itself
