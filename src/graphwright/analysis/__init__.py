"""Facts about graphs: who calls what, effects, shapes, and where handles flow."""
