"""The C functions that compiled loops call. Errors and sizes come back through an address."""

from numba import types

from kiwi_sidecar.native.jit import external

iterator_valid = external("rocksdb_iter_valid", 1, types.uint8)
iterator_next = external("rocksdb_iter_next", 1, types.void)
iterator_seek = external("rocksdb_iter_seek", 3, types.void)
iterator_error = external("rocksdb_iter_get_error", 2, types.void)
iterator_key = external("rocksdb_iter_key", 2)
iterator_value = external("rocksdb_iter_value", 2)
table_put = external("rocksdb_sstfilewriter_put", 6, types.void)
table_delete = external("rocksdb_sstfilewriter_delete", 4, types.void)
batch_put = external("rocksdb_writebatch_put_cf", 6, types.void)
batch_delete = external("rocksdb_writebatch_delete_cf", 4, types.void)
pinned_value = external("rocksdb_pinnableslice_value", 2)
pinned_destroy = external("rocksdb_pinnableslice_destroy", 1, types.void)

# Not part of the C API, but exported by the one build that we bundle.
crc32c_extend = external("_ZN7rocksdb6crc32c6ExtendEjPKcm", 3, types.uint32)
xxh3 = external("ROCKSDB_XXH3_64bits_withSeed", 3)
shortest_decimal = external("_ZSt8to_charsPcS_dSt12chars_format", 3, floats=1)  # std::to_chars

memchr = external("memchr", 3)
memcmp = external("memcmp", 3, types.int32)
memset = external("memset", 3)
memmove = external("memmove", 3)
