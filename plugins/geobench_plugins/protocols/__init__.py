"""The built-in protocols: the only code that compares a method's answers with the truth."""
