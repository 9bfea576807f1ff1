"""Uses the store at a URL as Django's cache and sessions. Its settings are one for a process."""

import sys

import django
from django.conf import settings
from django.contrib.sessions.backends.cache import SessionStore
from django.core.cache import cache


def use_cache():
    cache.set("page", {"html": b"\xff<p>"})
    assert cache.get("page") == {"html": b"\xff<p>"}
    assert (cache.add("page", 1), cache.add("visits", 1)) == (False, True)
    assert (cache.incr("visits", 5), cache.decr("visits")) == (6, 5)
    assert cache.set_many({"a": 1, "b": [2]}, timeout=60) == []
    assert cache.get_many(["a", "b", "c"]) == {"a": 1, "b": [2]}
    assert (cache.touch("a", None), cache.touch("c", 60)) == (True, False)
    assert cache.get_or_set("c", "made") == "made"
    cache.set("c", "gone at once", timeout=0)
    cache.delete_many(["a", "b"])
    assert not any(map(cache.has_key, "abc"))
    cache.clear()
    assert cache.get("page") is None


def use_sessions():
    session = SessionStore()
    session["user"] = "ada"
    session.create()
    first = session.session_key
    session.cycle_key()
    assert SessionStore(session.session_key)["user"] == "ada"
    assert "user" not in SessionStore(first)


if __name__ == "__main__":
    backend = {"BACKEND": "django.core.cache.backends.redis.RedisCache", "LOCATION": sys.argv[1]}
    settings.configure(CACHES={"default": backend}, SECRET_KEY="for this test")
    django.setup()
    use_cache()
    use_sessions()
