"""Tables and blocks that stay on Dask's workers. Imported only once a Dask DataFrame is seen."""
