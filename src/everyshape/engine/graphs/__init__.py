"""Graph sources: which graph is on trial. One file each, behind `base.GraphSource`."""
