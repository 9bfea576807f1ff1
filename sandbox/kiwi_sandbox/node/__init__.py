"""The sandbox's one node: scheduler, kubelet, volume provisioner and Service proxy.

`launch` starts it as a process. `cluster` mirrors the API server, and `pod`, `volumes` and
`services` act on each change. Containers are local processes, with no images and no isolation.
"""
