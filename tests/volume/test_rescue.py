"""A store with Kiwi routing that has lost its metadata. Redis routing has its own tests."""

import shlex
import shutil

import pytest

from kiwi_sidecar.maintenance.accept import accept
from kiwi_sidecar.maintenance.adoption import adopt
from tests.support.volumes import assert_holds, kiwi_store
from tests.volume import harm
from tests.volume.harm import ROOT, pass_gate, refusal_of, remove


def test_the_next_step_works_as_it_is_printed(volume, lived_in, tmp_path):
    volume = volume.rename(tmp_path / "a volume")
    harm.damage_metadata(volume)
    _, *words = shlex.split(refusal_of(pass_gate, volume).next_step.split("`")[1])
    kiwi_store(*words, cwd=tmp_path)
    assert_holds(tmp_path / "NEW_VOLUME", lived_in.expected)


def test_takes_the_generation_that_was_served(volume, lived_in, tmp_path):
    harm.restore_older_metadata(volume)
    remove(harm.instance(volume))
    (volume / "generations/3/0").mkdir(parents=True)
    adopt(tmp_path / "rescued", volume)
    assert_holds(tmp_path / "rescued", lived_in.expected)


def test_an_epoch_that_accept_raised_still_finds_its_generation(volume, lived_in, tmp_path):
    harm.restore_older_metadata(volume)
    accept(volume)
    harm.edit_state(volume, "layout.placement.packed_slot_map", "")
    adopt(tmp_path / "rescued", volume)
    assert_holds(tmp_path / "rescued", lived_in.expected)


REFUSED = {
    "a sound store": ("SourceNotKiwi", lambda v: None),
    "a newer release's": ("FormatUnknown", lambda v: harm.edit_state(v, "format_version", 2)),
    "two generations and no fence": (
        "SourceAmbiguous",
        lambda v: (
            shutil.copytree(v / ROOT, v / "generations/2"),
            remove(v / "meta", v / "generations/lowest-epoch"),
        ),
    ),
    "no generation": ("SourceAmbiguous", lambda v: remove(v / "meta", v / ROOT)),
}


@pytest.mark.parametrize("case", REFUSED)
def test_guesses_nothing(volume, tmp_path, case):
    reason, damage = REFUSED[case]
    damage(volume)
    assert refusal_of(adopt, tmp_path / "rescued", volume).reason == reason
    assert not (tmp_path / "rescued").exists()
