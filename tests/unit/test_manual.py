"""The docs say what is so."""

import pytest
from manual import checks, crds, reference
from support.lab import ROOT


def relative(path):
    return str(path.relative_to(ROOT))


def test_the_reference_is_current():
    texts = {page.name: page.read_text() for page in reference.FOLDER.iterdir()}
    generated = {name: text for name, text in texts.items() if reference.MARK in text}
    assert generated == reference.pages(), "run make docs"


def test_the_index_has_every_page():
    index = (ROOT / "docs/README.md").read_text()
    pages = (str(page.relative_to(ROOT / "docs")) for page in ROOT.glob("docs/**/*.md"))
    assert [page for page in pages if f"({page})" not in index] == ["README.md"]


def test_the_crds_are_current():
    assert [path.name for path, text in crds.rendered() if path.read_text() != text] == [], "run make crds"


@pytest.mark.parametrize("page", checks.PAGES, ids=relative)
def test_a_page_is_right(page):
    assert checks.problems(page) == []


@pytest.mark.parametrize(
    "example", sorted([*ROOT.glob("examples/*.yml"), *ROOT.glob("examples/validation/*.yml")]), ids=relative
)
def test_an_example_is_right(example):
    assert [*checks.yaml_problems(example.read_text()), *checks.name_problems(example.read_text())] == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("```sh\ncd x && A=1 ttfleet plan \\\n  --fast >out  # a note\n```", "unrecognized arguments: --fast"),
        ("1. Run\n\n   ```sh\n   kubectl tt release\n   ```", "required: NODE"),
        ("```sh\nkubectl exec pod -- ttfleet scrub\n```", "invalid choice: 'scrub'"),
        ("```text\n$ ttfleet inspect\n```", "required: FILE"),
        ("| a |\n|---|\n| `ttfleet pause [--hard]` |", "--hard"),
        ("`ansible-playbook ttfleet.tenstorrent.kmd`", "no playbook kmd"),
        ("`ttfleet.tenstorrent.flash`", "has no flash"),
        ("`ttfleet_state_directory`", "nothing reads or sets"),
        ("`-e kmd_versoin=2.8.0`", "nothing reads or sets"),
        ("```sh\nhelm install a b --set observeOnly=true,mirror.path=/x\n```", "'path' was unexpected"),
        ("`helm install a b --set=imagePullSecrets[0].nom=x`", "'name' is a required"),
        ("`helm install a b --set-string metrics.port=80`", "is not of type"),
        ("```yaml\nregistry: a\nmirror: {url: /folder}\n```", "mirror.url"),
        ("```yaml\nkind: TenstorrentDriverPolicy\n```", "must be driver.tenstorrent.com"),
        ("```yaml\nspec:\n  upgradePolicy: {maxParalel: 2}\n```", "did you mean maxParallel"),
        ("```sh\nkubectl apply -f - <<EOF\ncanary: {nodes: 0}\nEOF\n```", "at least 1"),
        ("```yaml\na: [\n```", "while parsing"),
        ("```sh\nmake everything\n```", "no make target"),
        ("`kubectl apply -f examples/none.yml`", "does not exist"),
        ("```\nttfleet plan\n```", "name its language"),
        ("[a](gone.md)", "leads nowhere"),
        ("# A `b`, c\n[a](#a-b-c) [b](page.md#a-b)", "no heading #a-b"),
    ],
)
def test_a_mistake_is_found(tmp_path, text, cause):
    (tmp_path / "page.md").write_text(text)
    found = checks.problems(tmp_path / "page.md")
    assert any(cause in problem for problem in found), found
