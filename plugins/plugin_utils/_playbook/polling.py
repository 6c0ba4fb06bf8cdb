"""Makes Ansible's main process look for its workers' results less often."""

from __future__ import annotations

from ansible import constants

_SETTING = "DEFAULT_INTERNAL_POLL_INTERVAL"
_SECONDS = 0.01


def slow_down() -> None:
    """By default it looks a thousand times a second, which takes a fifth of a core for all the hours of a rollout.

    Only an ansible.cfg can set that, and a collection cannot bring one. A value from the user's own stands.
    """
    if constants.config.get_config_value_and_origin(_SETTING)[1] == "default":
        constants.set_constant(_SETTING, _SECONDS)
