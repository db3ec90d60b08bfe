"""The zoo: export scripts for the models of real packages, which `check` and `fix` take as they take a user's."""
