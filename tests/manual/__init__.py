"""The docs' machinery: the generated reference, and the checks of every page."""
