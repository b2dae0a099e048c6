"""The table of products: what is known of each, as data, and its use on an open granule."""
