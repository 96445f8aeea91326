"""Shell commands laid out for a screen, so that they still work when they are pasted."""

import re
import shlex
from collections.abc import Sequence

from ucxdiag.model.secrets import hide_secret_arguments
from ucxdiag.text import WIDTH, printable

#: A word of a command, with any quotes that protect its spaces.
_WORD = re.compile(r"""(?:'[^']*'|"[^"]*"|\S)+""")
_CLOSED_QUOTES = re.compile(r"""(?:'[^']*'|"[^"]*"|[^'"])*""")


def join_command(words: Sequence[str]) -> str:
    """Return a user's command for a shell, or a placeholder if it cannot be shown as it is."""
    command = shlex.join(words)
    is_fit = command.isprintable() and len(command) < 4 * WIDTH
    return command if is_fit and hide_secret_arguments(words) == list(words) else "COMMAND"


def fold_command(command: str, indent: str) -> list[str]:
    """Return a command in lines that fit the screen, each but the last ending in a backslash."""
    command = printable(command)
    if len(indent + command) <= WIDTH:
        return [indent + command]
    first, *words = _WORD.findall(command)
    lines = [indent + first]
    for word in words:
        if len(f"{lines[-1]} {word} \\") <= WIDTH:
            lines[-1] += f" {word}"
        else:
            lines[-1:] = [f"{lines[-1]} \\", f"{indent}  {word}"]
    return [piece for line in lines for piece in _break_inside_word(line)]


def _break_inside_word(line: str) -> list[str]:
    """Break a line that is still too long. The rest has no indent, which would split the word."""
    pieces = []
    while len(line) > WIDTH:
        head = line[: WIDTH - 2]
        closed = _CLOSED_QUOTES.match(head)
        assert closed
        quote = head[closed.end() : closed.end() + 1]
        pieces.append(f"{head}{quote}\\")
        line = quote + line[len(head) :]
    return [*pieces, line]
