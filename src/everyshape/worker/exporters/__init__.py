"""One file per exporter. Each has a `Service` derived from `base.Exporter`, and a `warm_up`."""
