"""Model sources: where a model's code comes from. One file each, behind `base.ModelSource`. Runs on Python 3.9."""
