import hashlib
import json

import pytest

from kiwi_sandbox.readback import read_server
from kiwi_sidecar.formats.kiwi_manifests import (
    InstanceManifest,
    ManifestError,
    RootManifest,
    UnknownVersionError,
)
from kiwi_sidecar.native.kiwi.instance import create_data_root
from tests.stand_in.wire import exchange
from tests.support.engines import real_kiwi, serve


@pytest.mark.parametrize("name", ["kiwi-3", "kiwi-1-killed", "upgraded-3", "stuck-upgrade-3"])
def test_a_root_manifest_is_encoded_as_kiwi_wrote_it(unpacked, name):
    data = unpacked(name) / "data"
    assert RootManifest.read(data).encode() == (data / RootManifest.FILE_NAME).read_bytes()


@pytest.mark.parametrize(("name", "count"), [("kiwi-3", 3), ("kiwi-1-killed", 1)])
def test_new_manifests_differ_from_kiwis_only_in_what_is_random(unpacked, name, count):
    def as_in(path, manifest, *fields):
        theirs = type(manifest).read(path)
        ours = manifest.model_copy(update={field: getattr(theirs, field) for field in fields})
        assert ours.encode() == (path / manifest.FILE_NAME).read_bytes()
        return ours

    data = unpacked(name) / "data"
    root = as_in(data, RootManifest.new(count), "manifest_id")
    for index in range(count):
        own = ("instance_uuid", "storage_incarnation", "next_generation")
        as_in(data / str(index), InstanceManifest.new(root, index), *own)


def signed(content, **changes):
    fields = json.loads(content) | changes
    del fields["digest"]
    compact = json.dumps(fields, separators=(",", ":")).encode()
    return compact[:-1] + b',"digest":"%b"}' % hashlib.sha256(compact).hexdigest().encode()


@pytest.mark.parametrize(
    ("edit", "error"),
    [
        (lambda content: content + b"\n", ManifestError),
        (lambda content: content[:-1], ManifestError),
        (lambda content: b"[]", ManifestError),
        (lambda content: content.replace(b'num":3', b'num":4'), ManifestError),
        (lambda content: signed(content, slot_mapping_version=2), UnknownVersionError),
        (lambda content: signed(content, slot_map=[]), UnknownVersionError),
    ],
)
def test_a_changed_manifest_is_not_read(unpacked, tmp_path, edit, error):
    content = (unpacked("kiwi-3") / "data" / RootManifest.FILE_NAME).read_bytes()
    (tmp_path / RootManifest.FILE_NAME).write_bytes(edit(content))
    with pytest.raises(ManifestError) as caught:
        RootManifest.read(tmp_path)
    assert caught.type is error


@real_kiwi
def test_kiwi_serves_a_directory_that_we_made(tmp_path):
    create_data_root(tmp_path / "data", 2)
    with serve(tmp_path / "data") as address:
        exchange(address, [("VADD", "v", "VALUES", 1, 2, "e", "NOQUANT")])
        assert read_server(address)["v"]["value"] == {"e": [2]}
