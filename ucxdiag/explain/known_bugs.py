"""What the table of releases adds to a cause that the log has already shown.

A release's known bug may explain a finding. It never chooses one, or adds to its confidence.
"""

import sys

from ucxdiag.explain.facts import Facts
from ucxdiag.explain.knowledge import BUGS, Bug
from ucxdiag.model.releases import Release, parse_release


def describe_known_bug(cause: str, facts: Facts) -> str:
    """Return advice on the bug that best fits the cause and the log's releases, or ""."""
    possible = []
    for bug in BUGS:
        if cause not in bug.causes or facts.test(bug.when) is None:
            continue
        name, shown = bug.software, facts.log.find_releases(bug.software)
        affected = [_is_affected(release, bug) for release in shown]
        if affected == [True]:
            return (
                f"The log shows {name} {'.'.join(map(str, shown[0]))}, which {bug.fault}. "
                f"Upgrade to {name} {bug.fixed_in}, which fixes that."
            )
        if not bug.only_if_shown and set(affected) != {False}:
            releases = f"from {bug.since} and before" if bug.since else "before"
            possible.append(
                f"{name} {releases} {bug.fixed_in} {bug.fault}, so upgrade if that is yours."
            )
    return possible[0] if possible else ""


def _is_affected(release: Release, bug: Bug) -> bool | None:
    """Whether the release has the bug, or None if that depends on a patch number that it lacks."""
    since, fixed_in = parse_release(bug.since), parse_release(bug.fixed_in)
    first, last = (since <= (*release, patch) < fixed_in for patch in (0, sys.maxsize))
    return first if first == last else None
