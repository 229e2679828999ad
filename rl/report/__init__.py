"""Tables and curves of a sweep."""
