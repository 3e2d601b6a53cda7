"""The kinds of world model. `base.Model` is their one interface."""
