"""Opens what ansible-vault encrypted, with the passwords that Ansible would use."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from ansible import constants
from ansible.errors import AnsibleError
from ansible.parsing import vault
from ansible.parsing.dataloader import DataLoader

from ..module_utils._errors import InputError

PROMPT = "prompt"


class Vault:
    def __init__(self, identities: Sequence[str] = ()) -> None:
        """`identities` are as for --vault-id. Inside a playbook, its own passwords are used instead."""
        self._identities = identities

    def decrypt(self, content: bytes) -> bytes:
        """The plain content. An error's message is worded to follow the name of what was encrypted."""
        if not self._secrets:
            raise InputError(
                "is encrypted by ansible-vault; give --vault-password-file, --vault-id or --ask-vault-pass"
            )
        try:
            return bytes(vault.VaultLib(self._secrets).decrypt(content))
        except (AnsibleError, ValueError):
            raise InputError("is encrypted by ansible-vault, and is damaged or has another password") from None

    def decrypt_text(self, text: str) -> str:
        return self.decrypt(text.encode()).decode()

    @cached_property
    def _secrets(self) -> list[tuple[str, Any]]:
        if context := vault.VaultSecretsContext.current(optional=True):
            return list(context.secrets)
        identities = [*constants.DEFAULT_VAULT_IDENTITY_LIST, *self._identities]
        if constants.DEFAULT_VAULT_PASSWORD_FILE:
            identities.append(f"@{constants.DEFAULT_VAULT_PASSWORD_FILE}")
        if constants.DEFAULT_ASK_VAULT_PASS:
            identities.append(f"@{PROMPT}")
        return [_load(identity) for identity in dict.fromkeys(identities)]


def _load(identity: str) -> tuple[str, Any]:
    label, source = identity.split("@", 1) if "@" in identity else ("", identity)
    label = label or constants.DEFAULT_VAULT_IDENTITY
    try:
        if source == PROMPT:
            secret = vault.PromptVaultSecret(vault_id=label)
        else:
            secret = vault.get_file_vault_secret(filename=source, vault_id=label, loader=DataLoader())
        secret.load()
    except AnsibleError as error:
        raise InputError(f"is encrypted by ansible-vault, and its password cannot be had: {error}") from None
    return label, secret
