import asyncio
import random
from collections import defaultdict

import pytest

from kiwi_sidecar.router.execution.locks import Locks, Mode

MAY_MEET = {
    frozenset(pair)
    for pair in (
        *((Mode.READ, other) for other in (Mode.READ, Mode.WRITE, Mode.COUNT, Mode.STABLE)),
        *((mode, mode) for mode in (Mode.WRITE, Mode.COUNT, Mode.STABLE, Mode.UPDATE)),
    )
}


@pytest.mark.parametrize("seed", range(5))
def test_conflicting_claims_never_meet_and_all_are_granted(seed):
    luck, locks, holders = random.Random(seed), Locks(), defaultdict(list)

    async def work():
        for _ in range(60):
            keys = luck.sample("abcd", luck.choice([1, 1, 2, 3]))
            modes = {key: luck.choice(list(Mode)) for key in keys}
            if claim := locks.acquire(modes):
                if luck.random() < 0.1:
                    await asyncio.sleep(0)
                    locks.withdraw(claim)
                    continue
                await claim.granted
            for key, mode in modes.items():
                assert all(frozenset((mode, other)) in MAY_MEET for other in holders[key])
                holders[key].append(mode)
            for _ in range(luck.randrange(3)):
                await asyncio.sleep(0)
            for key, mode in modes.items():
                holders[key].remove(mode)
            locks.release(modes)

    async def run():
        await asyncio.wait_for(asyncio.gather(*(work() for _ in range(20))), 30)

    asyncio.run(run())
    assert all(locks.is_free(key, Mode.EXCLUSIVE) for key in "abcd")
