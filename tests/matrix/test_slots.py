"""Who may run on a host at the same moment, and who goes first."""

import asyncio

from simulated import Site, misses

from ucxdiag.matrix.slots import Slots


def play(hosts, jobs, pairs):
    """Each pair is (name, ranks, ticks of work, options). Returns what happened, in order."""
    events = []

    async def pair(slots, name, ranks, ticks, timed=False, **options):
        async with slots.hold(ranks, **{"exclusive": False, **options}) as take_turn:
            events.append(f"{name} starts")
            await asyncio.sleep(ticks / 100)
            if timed:
                await take_turn()
                events.append(f"{name} is timed")
                await asyncio.sleep(0.01)
            events.append(f"{name} ends")

    async def everything():
        slots = Slots(Site(hosts=hosts).surveys, jobs)
        runs = (pair(slots, *one[:3], **one[3]) for one in pairs)
        await asyncio.wait_for(asyncio.gather(*runs), 5)

    asyncio.run(everything())
    return events


def test_timed_pairs_start_together_and_are_timed_with_nothing_else_at_work():
    timed = {"timed": True}
    pairs = [("a", (0, 1), 1, timed), ("b", (0, 1), 2, timed), ("plain", (0, 1), 5, {})]
    assert play("aa", 3, pairs) == [
        *("a starts", "b starts", "plain starts", "plain ends"),
        *("a is timed", "a ends", "b is timed", "b ends"),
    ]


def test_nothing_starts_on_either_host_of_a_pair_that_is_being_timed():
    timed = {"timed": True}
    pairs = [(name, (0, 2), 1, timed) for name in "ab"] + [("c", (1, 3), 1, timed)]
    pairs += [("late", (0, 1), 1, {}), ("quiet", (2, 3), 1, {"exclusive": True})]
    events = play("aabb", 2, pairs)
    for name in "abc":
        assert events[events.index(f"{name} is timed") + 1] == f"{name} ends"


def test_the_sites_cells_overtake_a_queue_of_exploring_ones():
    pairs = [(f"control{n}", (0, 1), 1, {"background": True}) for n in range(3)]
    events = play("aa", 1, [*pairs, ("site", (0, 1), 1, {})])
    assert events[:3] == ["control0 starts", "control0 ends", "site starts"]


def test_one_order_confirms_a_crash_in_the_buffer_but_wrong_data_needs_each():
    names = ["driver", "vmm", "async", "runtime"]
    axes = {"allocators": names, "operations": ["send"]}
    crashing = Site(misses(*names)).matrix("default", **axes).recommendation
    assert (len(crashing.fixes), crashing.confirmation.runs) == (8, 6)
    wrong = Site(lambda run: "corrupt" if run.cached else "pass").matrix("default", **axes)
    assert wrong.recommendation.confirmation.runs == 8


def test_only_the_fix_that_stands_gives_its_cost():
    """The first candidate is timed while it is being confirmed, and then fails that."""
    cache_off_runs = []

    def outcome(run):
        if run.allocator == "host" or run.settings["UCX_MEM_EVENTS"] == "no":
            return "pass"
        if run.cached:
            return "segfault"
        cache_off_runs.append(run)
        return "pass" if len(cache_off_runs) == 1 else "segfault"

    site = Site(outcome, lambda run: 900 if run.settings["UCX_MEM_EVENTS"] == "no" else 300)
    fix = site.matrix(allocators=["driver"], operations=["send"]).recommendation
    assert (["host"], "latency", {"UCX_MEMTYPE_CACHE": "n"}) in site.launches
    assert (fix.variables, fix.latency_ratio) == ({"UCX_MEM_EVENTS": "no"}, 3)
