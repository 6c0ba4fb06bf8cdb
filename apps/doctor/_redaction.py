"""Keeps secrets out of what is gathered, in three ways.

Where people put secrets, as in variables and annotations, only what is known to be harmless stays. Any text loses what
is shaped like a secret. And a value that was taken for a secret in one place is removed wherever else it turns up.
"""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote

from ...plugins.module_utils import _urls

HIDDEN = "REDACTED"
_SHORTEST = 6  # a shorter value would be found all over ordinary text

_SECRET_WORDS = (
    r"pass(?:word|wd|phrase)?|pwd|secret|token|credentials?|authorization|cookie|signature|webhook(?:[-_]?url)?"
    r"|(?:api|access|private|signing|secret|client)[-_]?key(?:[-_]?data)?"
)
_SECRET_NAME = re.compile(rf"(?i)(?:{_SECRET_WORDS})$")
_SECRET_VARIABLE = re.compile(r"(?i)pass|pwd.|secret|token|credential|auth$|key$|webhook_url")
_PLAIN_VARIABLES = re.compile(
    r"(?i)(?:https?|no|all)_proxy|NODE_NAME|OPERATOR_NAMESPACE|REQUIRE_TT_PCI_LABEL|DRIVER_DEPLOY_GATES|SSL_CERT_FILE"
    r"|(?:DRIVER|FLASHER|TOOLS)_IMAGE|INSTALLER_SERVICE_ACCOUNT"
    r"|TTFLEET_(?:MIRROR|ORDER|JOB_POD|HOST_ROOT|ANSWER_FILE|WEBHOOK_FORMAT)"
)
_PLACE_VARIABLES = re.compile(r"(?i)(?:https?|all)_proxy|TTFLEET_MIRROR")
_PLAIN_ANNOTATIONS = re.compile(r"(?:ttfleet\.io|(?:driver|firmware)\.tenstorrent\.com|meta\.helm\.sh)/.*")
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
# A Job's `reading` is compressed, and so cannot be checked. Its NodeReport has the same in plain.
_LEFT_OUT = ("managedFields", _LAST_APPLIED, "reading", "images")

_URL = re.compile(r"""(?i)(?<![a-z0-9])([a-z][a-z0-9+]{1,15}):(?:\\?/){2}([^\s"<>]*[^\s"<>'.,:;)\]}\\])""")
_HOST = re.compile(r"(?:[\w.-]*|\[[0-9a-fA-F:.]+\])(?::\d{1,5})?")
_ARTIFACT = re.compile(r"/((?:ttkmd|fw_pack)-[\d.]+\.(?:tar\.gz|fwbundle))$")
_IS = " {0,8}[=:] {0,8}"
_SHAPES = [
    re.compile(pattern)
    for pattern in (
        r"(?s)()-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----.*?(?:-----END [A-Z ]+-----|\Z)",
        r"(?m)^()(?![0-9a-f]+\r?$)[A-Za-z0-9+/]{64,}={0,2}(?=\r?$)",  # a line of one whose start was cut off
        r"()LS0tLS1CRUdJT[\w+/=]+",  # one in base64, as in a Secret or a kubeconfig
        r"()(?<![\w-])eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*",
        r"()\b(?:gh[pousr]_|github_pat_|glpat-|xox[abprs]-|AKIA|hvs\.)[\w-]{12,}",
        r"(?i)(\b(?:bearer|basic) +)(?!(?-i:[a-z]+)(?![\w+/~=-]|\.\w))[\w+/.~=-]{8,}",
        r"""()(?<![^\s"'=(,])[\w.%-]++:(?!//)[^\s"']{1,256}(?=@(?!sha256:)[\w\[])""",  # a proxy, with no scheme
        r"""(?i)(\bauth\\?": {0,8}\\?")[^"\\\n]+""",  # a registry's login
        r"""(?i)([?&][\w-]{0,30}(?:sig|key|auth)=)[^\s"&]+""",
        rf"""(?i)((?:{_SECRET_WORDS})\\?["']?{_IS}(?:\\?"))(?:[^"\\\n]|\\[^"])+""",
        rf"""(?i)((?:{_SECRET_WORDS})\\?["']?{_IS}')[^'\n]+""",
        rf"""(?i)((?:{_SECRET_WORDS})["']?{_IS}(?:bearer |basic |token )?|--[\w-]{{0,30}}(?:{_SECRET_WORDS}) )"""
        r"""(?![\\"'{\[]|null\b|true\b|false\b)[^\s"]+""",
    )
]


class Redactor:
    """Removes secrets. Pass everything through it once, so that it learns, and then the results through `again`."""

    def __init__(self) -> None:
        self._known: set[str] = set()

    def learn(self, value: str) -> None:
        """Remember a secret, with the forms that it takes in a URL, in JSON and in a Secret."""
        for plain in {value.strip(), unquote(value.strip()), *map(str.strip, value.splitlines())}:
            if len(plain) >= _SHORTEST and plain not in HIDDEN and not plain.startswith(("$(", "-----")):
                self._known |= {plain, quote(plain, safe="", errors="replace"), json.dumps(plain)[1:-1], _base64(plain)}

    def learn_environment(self, variables: Mapping[str, str]) -> None:
        for name, value in variables.items():
            if _SECRET_VARIABLE.search(name):
                self._hide(value)
            self.text(self._without_login(value) if _PLACE_VARIABLES.fullmatch(name) else value)

    def text(self, text: str) -> str:
        text = _URL.sub(self._url, text)
        for shape in _SHAPES:
            text = shape.sub(rf"\1{HIDDEN}", text)
        return text

    def data(self, value: Any, key: str = "") -> Any:
        """A JSON value without its secrets. `key` is that under which it was found."""
        if isinstance(value, Mapping):
            return self._mapping(value, key)
        if isinstance(value, list | tuple):
            before = ["", *value] if key in ("args", "command") else [""] * len(value)
            flags = (word if isinstance(word, str) and word.startswith("-") else "" for word in before)
            return [self.data(item, flag or key) for item, flag in zip(value, flags, strict=False)]
        if not isinstance(value, str) or not value:
            return value
        if _SECRET_NAME.search(key):
            return HIDDEN if key == "token" else self._hide(value)  # a flash's token is its policy's revision
        if value.startswith(("{", "[")):
            with suppress(ValueError, RecursionError):
                return json.dumps(self.data(json.loads(value)))
        if re.match(r"(?i)https?://\S*\s.*@", value):  # a password with a space in it
            return self._hide(value)
        if key in ("url", "bundleURL") and _urls.shown(value) == _urls.HIDDEN:  # no pattern can find its secret
            return self._hide(value)
        return self.text(value)

    def again(self, value: Any) -> Any:
        """`value` without any of the secrets that have been learnt."""
        if isinstance(value, dict):
            return {key: self.again(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self.again, value))
        if isinstance(value, str) and len(value) >= _SHORTEST:
            for secret in sorted((known for known in self._known if known in value), key=len, reverse=True):
                value = value.replace(secret, HIDDEN)
        return value

    def _mapping(self, value: Mapping[str, Any], key: str) -> dict[str, Any]:
        kept = {name: item for name, item in value.items() if name not in _LEFT_OUT}
        if key in ("env", "httpHeaders") and isinstance(kept.get("value"), str):
            return {**kept, "value": self._variable(str(kept.get("name")), kept["value"])}
        self.text(str(value.get(_LAST_APPLIED, "")))  # an earlier password may still be in a log
        if key in ("annotations", "volumeAttributes", "options"):
            return {
                name: self.data(item, name) if _PLAIN_ANNOTATIONS.fullmatch(name) else self._unseen(item, name)
                for name, item in kept.items()
            }
        return {name: self.data(item, name) for name, item in kept.items()}

    def _unseen(self, value: Any, key: str) -> str:
        self.data(value, key)
        return HIDDEN

    def _variable(self, name: str, value: str) -> str:
        if _PLAIN_VARIABLES.fullmatch(name):
            return str(self.data(self._without_login(value) if _PLACE_VARIABLES.fullmatch(name) else value))
        is_ordinary = value.startswith("/") or value.isalpha() or value.isdigit()
        return self._unseen(value, "") if is_ordinary and not _SECRET_VARIABLE.search(name) else self._hide(value)

    def _without_login(self, address: str) -> str:
        """The address with its login hidden. The whole text is one address, so the login may hold any sign at all."""
        found = re.fullmatch(r"(?s)(\w+://)?(.*)@([^@]*)", address)
        if not found:
            return address
        user, _, password = found[2].partition(":")
        self._learn_login(user, password)
        return f"{found[1] or ''}{HIDDEN}@{found[3]}"

    def _learn_login(self, user: str, password: str) -> None:
        self.learn(password if password or len(user) < 2 * _SHORTEST else user)
        if password:
            self._known.add(_base64(unquote(f"{user}:{password}")))

    def _hide(self, value: str) -> str:
        self.learn(value)
        if _URL.match(value):  # a webhook's secret is in its path
            self.text(value)
            for part in re.split(r"[/?&=]", value)[3:]:
                if len(part) >= 2 * _SHORTEST:
                    self.learn(part)
        return HIDDEN

    def _url(self, found: re.Match[str]) -> str:
        """The URL cut down to its host and the name of a source or a bundle: a mirror's path may hold a token too."""
        scheme, rest = found[1], found[2]
        if scheme in ("file", "containerd", "docker"):
            return found[0]
        login, _, place = rest.rpartition("@")
        user, _, password = login.partition(":")
        self._learn_login(user, password)
        for name, value in re.findall(r"[?&]([\w-]+)=([^&#]+)", rest):
            if re.search(rf"(?i)sig|key|auth|{_SECRET_WORDS}", name):
                self.learn(value)
        host, path, query = re.fullmatch(r"([^/?#\\]*)([^?#]*)(.*)", place).groups()  # type: ignore[union-attr]
        # With one of these before the @, there is no telling a password from a path.
        if re.search(r"[/?#]", login) or not _HOST.fullmatch(host):
            return f"{scheme}://{HIDDEN}"
        if path.strip("/") and path != f"/{HIDDEN}":
            name = _ARTIFACT.search(path)
            if not name:
                path = f"/{HIDDEN}"
            elif name.start():
                path = f"/{HIDDEN}{name[0]}"
            else:
                path = name[0]
        login = f"{HIDDEN}@" if login else ""
        query = f"?{HIDDEN}" if query else ""
        return f"{scheme}://{login}{host}{path}{query}"


def _base64(text: str) -> str:
    return base64.b64encode(text.encode(errors="replace")).decode().rstrip("=")
