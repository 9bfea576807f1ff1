"""The forms of every command, by family.

A word of two or more small letters is drawn by the method of that name in `arguments.Arguments`,
and any other stands for itself. `(A|B)` is one of them, `[A|B]` one or none, and `{A|B}` one to
four.
"""

import re

_SET_EXPIRY = "EX seconds|PX millis|EXAT at_second|PXAT at_milli"
_CONDITION = "[NX|XX|GT|LT|{NX|XX|GT|LT}]"
_SCAN = "cursor [MATCH pattern] [COUNT count]"
_COMBINE = "[AGGREGATE (SUM|MIN|MAX|member)]"
_SOURCES = (
    "(1 source [WEIGHTS weight]|2 source source [WEIGHTS weight weight]"
    "|2 source source|3 source source source [WEIGHTS weight weight weight]"
    "|count source source [WEIGHTS weight])"
)

_FAMILIES = {
    "key": f"""
        DEL {{key}}; UNLINK {{key}}; EXISTS {{key}}; TOUCH {{key}}; TYPE key;
        RENAME key key; RENAMENX key key
        EXPIRE key seconds {_CONDITION}; PEXPIRE key millis {_CONDITION}
        EXPIREAT key at_second {_CONDITION}; PEXPIREAT key at_milli {_CONDITION}
        PERSIST key; TTL key; PTTL key
    """,
    "string": f"""
        GET string; SET string value; SET string integer; SETNX string value; GETSET string value
        SET string value [NX|XX|IFEQ value] [GET] [{_SET_EXPIRY}|KEEPTTL]
        SET string value {{NX|XX|IFEQ value|GET|KEEPTTL|PERSIST|{_SET_EXPIRY}}}
        SETEX string seconds value; PSETEX string millis value; GETDEL string
        GETEX string [{_SET_EXPIRY}|PERSIST|{{{_SET_EXPIRY}|PERSIST|KEEPTTL}}]
        MGET {{string}}; MSET {{string value}}; MSETNX {{string value}}
        APPEND string value; STRLEN string; GETRANGE string index index; SUBSTR string index index
        SETRANGE string byte_offset value
        INCR string; DECR string; INCRBY string integer; DECRBY string integer
        INCRBYFLOAT string real
        GETBIT string bit_offset; SETBIT string bit_offset bit
        BITCOUNT string [index|index index|index index (BIT|BYTE)]
        BITPOS string bit [index|index index|index index (BIT|BYTE)]
        BITOP (AND|OR|XOR|NOT) string {{string}}; BITOP NOT string string
    """,
    "hash": f"""
        HSET hash {{member value}}; HSET hash member integer; HMSET hash {{member value}}
        HSETNX hash member value; HDEL hash {{member}}
        HINCRBY hash member integer; HINCRBYFLOAT hash member real
        HGET hash member; HMGET hash {{member}}; HEXISTS hash member; HSTRLEN hash member
        HGETALL hash; HKEYS hash; HVALS hash; HLEN hash; HSCAN hash {_SCAN} [NOVALUES]
    """,
    "list": """
        LPUSH list {member}; RPUSH list {member}; LPUSHX list {member}; RPUSHX list {member}
        LPOP list [count]; RPOP list [count]; LSET list short_index member; LTRIM list index index
        LREM list index member; LINSERT list (BEFORE|AFTER) member member
        RPOPLPUSH list list; LMOVE list list (LEFT|RIGHT) (LEFT|RIGHT)
        LLEN list; LINDEX list index; LRANGE list index index
    """,
    "set": f"""
        SADD set {{member}}; SADD set {{member}}; SREM set {{member}}; SPOP set [count]
        SMOVE set set member; SCARD set; SISMEMBER set member; SMISMEMBER set {{member}}
        SMEMBERS set; SRANDMEMBER set [count]; SSCAN set {_SCAN}
        SDIFF {{set}}; SINTER {{set}}; SUNION {{set}}
        SDIFFSTORE set {{set}}; SINTERSTORE set {{set}}; SUNIONSTORE set {{set}}
    """,
    "zset": f"""
        ZADD zset {{score member}}; ZADD zset [NX|XX] [GT|LT] [CH] {{score member}}
        ZADD zset [NX|XX] [GT|LT] [CH] INCR score member
        ZADD zset {{NX|XX|GT|LT|CH|INCR}} {{score member}}
        ZINCRBY zset score member; ZREM zset {{member}}; ZPOPMIN zset [count]; ZPOPMAX zset [count]
        ZREMRANGEBYRANK zset index index; ZREMRANGEBYSCORE zset bound bound
        ZCARD zset; ZCOUNT zset bound bound; ZSCORE zset member; ZMSCORE zset {{member}}
        ZRANK zset member [WITHSCORE]; ZREVRANK zset member [WITHSCORE]
        ZSCAN zset {_SCAN} [NOSCORES]
        ZRANGE zset index index [REV] [WITHSCORES]; ZREVRANGE zset index index [WITHSCORES]
        ZRANGE zset bound bound BYSCORE [REV] [LIMIT skip index] [WITHSCORES]
        ZRANGE zset index index {{BYSCORE|REV|LIMIT skip index|WITHSCORES}}
        ZRANGEBYSCORE zset bound bound [WITHSCORES] [LIMIT skip index]
        ZREVRANGEBYSCORE zset bound bound [LIMIT skip index] [WITHSCORES]
        ZUNIONSTORE zset {_SOURCES} {_COMBINE}; ZINTERSTORE zset {_SOURCES} {_COMBINE}
    """,
    # Redis defines these only where all members have one score.
    "lex": """
        ZADD lex {same_score member}; ZADD lex {same_score member}; ZREM lex {member}
        ZLEXCOUNT lex edge edge; ZREMRANGEBYLEX lex edge edge
        ZRANGEBYLEX lex edge edge [LIMIT skip index]
        ZREVRANGEBYLEX lex edge edge [LIMIT skip index]
        ZRANGE lex edge edge BYLEX [REV] [LIMIT skip index|LIMIT skip index|WITHSCORES]
        ZRANGE lex index index [REV]; ZRANK lex member; ZPOPMIN lex; ZPOPMAX lex
    """,
    "connection": """
        PING [value]; ECHO value; TIME; SELECT (0|0|1|-1|00|member); AUTH [DEFAULT|member] member
        HELLO [protocol|protocol SETNAME name|4|1|X]; READONLY
        CLIENT (ID|INFO|GETNAME|SETNAME name|SETINFO (LIB-NAME|LIB-VER|X) name|NONSENSE)
        COMMAND (COUNT|LIST|INFO {command}|GETKEYS request|NONSENSE)
        CONFIG (GET (DATABASES|MAXMEMORY|NONSENSE)|NONSENSE); INFO [SERVER|CLIENTS|NONSENSE]
        CLUSTER (INFO|SLOTS|KEYSLOT key); NONSENSE [{member}]; UNWATCH; EXEC; DISCARD
    """,
    "store": f"""
        KEYS pattern; KEYS *; SCAN {_SCAN} [TYPE (STRING|HASH|LIST|SET|ZSET|STREAM|NONSENSE)]
        SCAN 0 [COUNT count]; RANDOMKEY; DBSIZE; DBSIZE; (FLUSHALL|FLUSHDB) [SYNC|ASYNC]
    """,
    "vector": """
        VADD vector VALUES 2 axis axis member NOQUANT; VADD vector VALUES 2 axis axis member NOQUANT
        VADD vector VALUES (1 axis|2 axis axis) member [NOQUANT|Q8]; VREM vector member
        VCARD vector; VDIM vector; VEMB vector member; VINFO vector; VISMEMBER vector member
        VSIM vector (VALUES 2 axis axis|ELE member) [WITHSCORES] [COUNT (1|2|10)]
    """,
}
_FILLS = {
    "string": "SET string (value|value|integer|real)",
    "hash": "HSET hash {member (value|integer)} {member value}",
    "list": "RPUSH list {member} {member}",
    "set": "SADD set {member} {member}",
    "zset": "ZADD zset {plain_score member} {plain_score member}",
    "lex": "ZADD lex {same_score member} {same_score member}",
    "vector": "VADD vector VALUES 2 1 2 member NOQUANT",
}


class Form:
    def __init__(self, text):
        tokens = re.findall(r"[][(){}|]|[^][(){}|\s]+", text)
        (self._parts,) = _alternatives(iter(tokens))
        self.names = set(re.match(r"\(?([A-Z|]+)", text)[1].split("|"))

    @classmethod
    def each_of(cls, text):
        return [cls(one.strip()) for one in re.split("[;\n]", text) if one.strip()]

    def draw(self, arguments):
        words = []
        _draw(self._parts, arguments, words)
        return words


def _alternatives(tokens):
    alternatives = [[]]
    for token in tokens:
        if token in ")]}":
            break
        if token == "|":
            alternatives.append([])
        elif token in "([{":
            alternatives[-1].append((token, _alternatives(tokens)))
        else:
            alternatives[-1].append(token if re.fullmatch("[a-z_]{2,}", token) else token.encode())
    return alternatives


_REPEATS = {"(": [1], "[": [0, 1], "{": [1, 1, 2, 2, 3, 4]}


def _draw(parts, arguments, words):
    for part in parts:
        if isinstance(part, bytes):
            words.append(part)
        elif isinstance(part, str):
            drawn = getattr(arguments, part)()
            words += drawn if isinstance(drawn, list) else [drawn]
        else:
            bracket, alternatives = part
            for _ in range(arguments.pick(_REPEATS[bracket])):
                _draw(arguments.pick(alternatives), arguments, words)


FAMILIES = {family: Form.each_of(text) for family, text in _FAMILIES.items()}
FILLS = {family: Form(text) for family, text in _FILLS.items()}
# Each of these is waited out.
SHORT_EXPIRIES = Form.each_of(
    "PEXPIRE key 20; PEXPIRE key 1; SET key value PX 20; PSETEX key 20 value; GETEX key PX 20"
)
SHORT_EXPIRY_SECONDS = 0.03
