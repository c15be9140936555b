"""The built-in providers, registered through the same entry points as a third party's."""
