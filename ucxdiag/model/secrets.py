"""Recognising tokens and passwords, by the name of the variable or option that holds them."""

import re
from collections.abc import Sequence
from itertools import pairwise

HIDDEN = "REDACTED"
#: The word has to stand by itself, since UCX has settings such as UCX_IB_PKEY, and programs have
#: options such as --max-tokens.
_NAME = (
    r"(?:[a-z0-9]+[_.-]+){0,16}"
    r"(?:token|secret|pass(?:word|wd|phrase)?|(?:api|access)?key|credentials?|auth)"
    r"(?:[_.-]+[a-z0-9]+){0,16}"
)
_SECRET_NAME = re.compile(rf"-*{_NAME}", re.IGNORECASE)
#: Matches `NAME=value` and `--name value` within a text, and the password of a URL.
_IN_TEXT = re.compile(
    rf"""((?<![\w.-])(?:-*{_NAME}=|--{_NAME} +))(?:'[^']*'|"[^"]*"|[^\s'"`]*[^\s'"`.,;])"""
    r"|(://[^\s/:@]+:)[^\s/@]+(?=@)",
    re.IGNORECASE,
)


def is_secret_name(name: str) -> bool:
    """Whether a variable's or an option's name says that its value is a secret."""
    return bool(_SECRET_NAME.fullmatch(name))


def hide_secrets(text: str) -> str:
    """Return the text without the value of any such variable or option."""
    return _IN_TEXT.sub(lambda found: (found[1] or found[2]) + HIDDEN, text)


def hide_secret_arguments(command: Sequence[str]) -> list[str]:
    """Return a command's words without the values of such variables and options."""
    words = []
    for before, word in pairwise(["", *command]):
        name, equals, _ = word.partition("=")
        if before.startswith("-") and is_secret_name(before) and not word.startswith("--"):
            words.append(HIDDEN)
        else:
            words.append(
                name + equals + HIDDEN if equals and is_secret_name(name) else hide_secrets(word)
            )
    return words
