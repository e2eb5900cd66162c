"""Ways to solve a model. `plan` lists those that suit it."""
