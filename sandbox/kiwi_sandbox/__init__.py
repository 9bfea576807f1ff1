"""A local cluster, a stand-in engine and a demo, for trying and testing.

`sandbox` starts the `control_plane`, then the `node` that runs pods, then the operator, and writes
the kubeconfig last. No process outlives it: see `warden`. Tests and the `demo` then use a `Store`.
"""
