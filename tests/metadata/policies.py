from kiwi_metadata import DisabledMeta, ManagedMeta, TransportMeta, VersionedValue

POLICIES = {"disabled": DisabledMeta(), "managed": ManagedMeta(), "in-chain": TransportMeta()}


def opened(medium, policy="in-chain", name="value", **options):
    if "size" not in options:
        options.setdefault("max_size", 1 << 20)
    options.setdefault("meta", POLICIES[policy])
    return VersionedValue(medium, name, **options).open()


def stored(medium, policy="in-chain", **options):
    """The version and payload that a new reader finds."""
    with opened(medium, policy, read_only=True, **options) as value:
        return value.version, value.read() if value.version else None


def files_in(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}
