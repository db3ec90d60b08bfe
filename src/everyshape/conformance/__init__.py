"""Run the registry and the atlas against their record. This uses the engine of `check`, which does not know of it."""
