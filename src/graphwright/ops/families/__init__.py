"""The declarations, one module for each family of ops. Importing a module registers it."""
