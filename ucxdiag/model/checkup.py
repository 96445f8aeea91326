"""What `doctor` concludes about one host."""

from msgspec import Struct

from ucxdiag.model.finding import Finding, Status
from ucxdiag.model.stack import Host


class Checkup(Struct, kw_only=True):
    status: Status
    #: One sentence: why the status is what it is.
    summary: str
    #: Most severe first.
    findings: list[Finding]
    host: Host
