"""The functions behind `everyshape.check` and `everyshape explain`."""
