"""Checks a command line from the docs against the program that would read it."""

import io
import re
import shlex
from contextlib import redirect_stderr, redirect_stdout

import jsonschema
import yaml
from ansible_collections.ttfleet.tenstorrent.apps.cli._arguments import parse

from .reference import ROOT, chart_schema

_REDIRECTION = re.compile(r"(?<=\s)\d?[<>]{1,2}&?\s*[^\s(]+")
_WRAPPER = re.compile(r"\w+=.*|sudo|time|watch|if|then|do|!")
# What a sentence may leave out of a command, or give in capitals for the reader to replace.
_LEFT_TO_THE_READER = re.compile(r"arguments are required|expected one argument|is required")
_PLACEHOLDERS = {"COMMAND": "status", "N": "1", "SECONDS": "1", "DURATION": "1s", "VERSION": "1.2.3", "POLICY": "fleet"}


def problems(line, *, whole):
    """A command in a block is `whole`. One in a sentence may be a synopsis, or only a name."""
    if not whole and "--set" not in line:
        line = re.sub(r"(?<=\w)\|[\w|-]+|[\[\]]|\.\.\.|…", "", line)
    lexer = shlex.shlex(_REDIRECTION.sub("", line), posix=True, punctuation_chars=";&|()")
    lexer.whitespace_split = True
    try:
        words = list(lexer)
    except ValueError as error:
        return [str(error)] if whole else []
    return [problem for command in _commands(words) for problem in _check(command, whole)]


def value_problems(values):
    errors = jsonschema.Draft7Validator(chart_schema()).iter_errors(values)
    return [f"chart value {one.json_path}: {one.message}" for one in errors]


def _commands(words):
    command = []
    for word in [*words, ";"]:
        if re.fullmatch(r"[;&|()]+", word) or (word == "--" and "exec" in command):
            yield command
            command = []
        elif command or not _WRAPPER.fullmatch(word):
            command.append(word)


def _check(command, whole):
    for path in re.findall(r"(?<![\w/.-])(?:examples|charts)/[\w./-]+", " ".join(command)):
        if not (ROOT / path).exists():
            yield f"{path} does not exist"
    match command:
        case ["ttfleet" | "kubectl-tt", *args] | ["kubectl", "tt", *args]:
            yield from _parsed([_PLACEHOLDERS.get(arg, arg) for arg in args], whole)
        case ["ansible-playbook", *args]:
            for name in re.findall(r"ttfleet\.tenstorrent\.(\w+)", " ".join(args)):
                if name.startswith("_") or not (ROOT / f"playbooks/{name}.yml").exists():
                    yield f"there is no playbook {name}"
        case ["helm", *args]:
            for how, settings in re.findall(r"--set(-json|-string)?[=\0]([^\0]+)", "\0".join(args)):
                for setting in [settings] if how == "-json" else re.split(r",(?![^{]*})", settings):
                    yield from value_problems(_as_values(setting, how))
        case ["make", *args] if whole:
            targets = re.search(r"(?m)^\.PHONY:(.*)", (ROOT / "Makefile").read_text())[1].split()
            yield from (f"there is no make target {arg}" for arg in args if arg[0].islower() and arg not in targets)


def _parsed(args, whole):
    said = io.StringIO()
    try:
        with redirect_stdout(said), redirect_stderr(said):
            parse(args)
    except SystemExit as ending:
        complaint = said.getvalue().strip().rpartition("error: ")[2]
        if ending.code and (whole or not _LEFT_TO_THE_READER.search(complaint)):
            yield complaint


def _as_values(setting, how):
    """As Helm reads `a.b[0].c=value`."""
    path, _, text = setting.partition("=")
    is_typed = how == "-json" or (not how and re.fullmatch(r"true|false|null|0|[1-9][0-9]*", text))
    value = yaml.safe_load(text) if is_typed else text[1:-1].split(",") if text.startswith("{") else text
    for part in reversed(re.findall(r"\[\d+\]|(?:\\.|[^.\[])+", path)):
        value = [value] if part.startswith("[") else {part.replace("\\", ""): value}
    return value
