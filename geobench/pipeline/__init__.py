"""The stages of a run: lay the settings, list the data, plan, fit, evaluate, record."""
