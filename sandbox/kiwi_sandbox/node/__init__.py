"""The sandbox's one node: scheduler, kubelet, volume provisioner and Service proxy.

Containers are local processes. Images are never pulled, and nothing is isolated.
"""
