"""The seven column families of a Kiwi instance, in the order of their ids."""

from dataclasses import dataclass

META, HASH_DATA, SET_DATA, LIST_DATA, ZSET_DATA, ZSET_SCORE, VECTOR_DATA = range(7)


@dataclass(frozen=True)
class Comparator:
    kiwi_id: str  # in Kiwi's manifest
    rocksdb_name: str


BYTEWISE = Comparator("bytewise", "leveldb.BytewiseComparator")
LIST_ORDER = Comparator("lists_data_key", "floyd.ListsDataKeyComparator")
SCORE_ORDER = Comparator("zsets_score_key", "floyd.ZSetsScoreKeyComparator")


@dataclass(frozen=True)
class Family:
    name: str
    role: str
    comparator: Comparator = BYTEWISE
    bloom_filter: bool = True
    block_size: int = 4096
    snapshot_read_min_version: int = 1


FAMILIES = (
    Family("default", "metadata"),
    Family("hash_data_cf", "hash_data"),
    Family("set_data_cf", "set_data", bloom_filter=False),
    Family("list_data_cf", "list_data", LIST_ORDER),
    Family("zset_data_cf", "zset_data", bloom_filter=False, block_size=16384),
    Family("zset_score_cf", "zset_score", SCORE_ORDER, bloom_filter=False, block_size=16384),
    Family("vector_data_cf", "vector_data", snapshot_read_min_version=2),
)
