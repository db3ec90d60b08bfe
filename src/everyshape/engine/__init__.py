"""Cell in, result out."""
