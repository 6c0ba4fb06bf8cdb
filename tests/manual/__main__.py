"""`make docs`."""

from . import reference

pages = reference.pages()
reference.FOLDER.mkdir(exist_ok=True)
for old in reference.FOLDER.glob("*.md"):
    old.unlink()
for name, text in pages.items():
    (reference.FOLDER / name).write_text(text)
