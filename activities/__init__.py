"""Everything that touches the outside: a folder per system, with its client, activities and errors."""
