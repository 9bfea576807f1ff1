"""The KiwiStore resource: its `spec`, its `status`, and the `rules` that admit an edit. No I/O.

`schema` turns them into the CRD, which `kiwi_operator.manifests` writes out.
"""
