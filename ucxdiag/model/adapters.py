"""What a run found out about one port of an RDMA adapter."""

from typing import Literal, TypeAlias

from msgspec import Struct

from ucxdiag.model.cell import Verdict
from ucxdiag.model.routes import Route

AdapterState: TypeAlias = Literal["works", "fails", "untested", "down", "unavailable", "left-out"]


class Adapter(Struct, kw_only=True):
    """One port of an RDMA adapter on one host, and the result of sending through it alone."""

    host: str
    #: As in UCX_NET_DEVICES: `mlx5_0:1`.
    port: str
    #: "down" if the port is not active, "unavailable" if UCX cannot open it or the host lacks it,
    #: and "left-out" if the site's settings exclude it. Those three are not tested.
    state: AdapterState
    #: Why it does not work, or what casts doubt on one that does, as a clause.
    reason: str = ""
    #: The host at the other end of the test. If that is `host`, the cable was not tested.
    peer: str | None = None
    #: The id and the verdict of the test that decided the state.
    cell: str | None = None
    verdict: Verdict | None = None
    #: Whether GPU memory was seen to arrive through it.
    carries_gpu_memory: bool = False
    #: The route of the test's largest message. It is null where UCX cannot say.
    route: Route | None = None
