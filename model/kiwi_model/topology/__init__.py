"""Pure models: hashes, slot maps, the manifest, plans and the reshard's phases. No I/O."""
