"""Tables as granules: Parquet, CSV and DataFrames."""
