"""One file per runtime. Each has a `Service` derived from `base.RuntimeService`, and an entry in stacks.toml."""
