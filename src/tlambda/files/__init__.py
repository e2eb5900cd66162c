"""Tables read from CSV, Parquet and xlsx files, and models saved as JSON."""
