"""One pass over one store. `store` is the entry; `intent`, `status` and `events` are pure."""
