"""A local cluster, a stand-in engine and a demo, for trying and testing."""
