"""The control process: it checks the volume, keeps the engines running and answers the API.

`pod` and `local` set up a `supervisor`, whose loop observes, asks `decide` for one step, and takes
it through `processes`. No other thread starts or stops an engine that serves.

A reshard has a thread of its own, and asks the loop through `cutover`. The API changes the state
only through `open_store`. `syncer`, `space`, `backups` and the probes have a thread each, so that
no step can delay them. They and the reports read only values that the loop replaces whole.

It lives as long as the pod, so nothing here may load RocksDB or numba.
"""
