"""One file per runtime. Each has a `Service` derived from `base.Runtime`, and an entry in stacks.toml."""
