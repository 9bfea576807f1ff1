"""The Kubernetes operator for KiwiStore resources, and its `kubectl` plugin.

`resource` defines a KiwiStore. `controller` decides when a store gets a pass of `reconcile`, which
writes the objects that `children` builds through `kube`, and passes the spec on to the sidecar.
"""
