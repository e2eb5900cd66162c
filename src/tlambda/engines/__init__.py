"""Ways to solve the penalized form. An engine lives for one public call."""
