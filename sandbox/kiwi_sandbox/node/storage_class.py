"""The default StorageClass, whose claims the node provisions."""

from kiwi_sandbox.kubectl import Object

STORAGE_CLASS: Object = {
    "apiVersion": "storage.k8s.io/v1",
    "kind": "StorageClass",
    "metadata": {
        "name": "standard",
        "annotations": {"storageclass.kubernetes.io/is-default-class": "true"},
    },
    "provisioner": "kiwistore.io/sandbox",
    "allowVolumeExpansion": True,
}
