"""The manual's examples and links."""

import re
import shutil
from pathlib import Path

import pytest

from dagplan.core.catalogue import ZOO
from samples import trainer

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def run_examples(page):
    for folder in ("trips", "new"):
        Path(folder).mkdir()
        shutil.copy(ZOO / "oass-la-trips/sample.csv", f"{folder}/edges.csv")
    code = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL))
    exec(re.sub(r"max_steps=\d+", "max_steps=2", code), names := {"__name__": __name__})
    return names


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_python_examples_plan(page):
    assert len(run_examples(page)["paths"]) == 8


def test_the_example_task_and_encoder_learn():
    names = run_examples("docs/extending.md")
    model, fitter = names["model"], trainer(60)
    fitter.fit(model, names["data"])
    fitter.test(model, names["data"], verbose=False)
    assert model.report.scores()["regret"] < 0.5 * model.report.scores("random")["regret"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
