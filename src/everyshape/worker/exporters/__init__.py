"""One file per exporter. Each has a `Service` derived from `base.ExporterService`."""
