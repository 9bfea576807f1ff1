from kiwi_metadata import medium_at
from tests.metadata.model import Run


def test_many_seeds_match_the_reference(memory_url, policy):
    for seed in range(12):
        Run(medium_at(f"{memory_url}/{seed}"), policy, seed).run(steps=150)
