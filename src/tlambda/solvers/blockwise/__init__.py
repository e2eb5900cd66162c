"""What `batch_newton` and `quadratic` share, for absolute values, squares and group norms."""
