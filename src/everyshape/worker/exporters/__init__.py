"""One file per exporter. Each has a `Service` derived from `base.Exporter`, and an entry in `engine.exporters`."""
