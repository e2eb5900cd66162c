"""Any penalty and any side constraints, as a cone program."""
