"""`make docs`."""

from . import reference

pages = reference.pages()
for old in reference.FOLDER.glob("*.md"):
    if reference.MARK in old.read_text():
        old.unlink()
for name, text in pages.items():
    (reference.FOLDER / name).write_text(text)
