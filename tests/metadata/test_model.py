from kiwi_sidecar.metadata import S3Medium, medium_at
from tests.metadata.model import Run


def test_random_operations_match_the_reference(medium, policy):
    Run(medium, policy, seed=1).run(steps=40 if isinstance(medium, S3Medium) else 200)


def test_many_seeds_match_the_reference(memory_url, policy):
    for seed in range(12):
        Run(medium_at(f"{memory_url}/{seed}"), policy, seed).run(steps=150)
