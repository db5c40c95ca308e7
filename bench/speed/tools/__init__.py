"""One adapter a tool.

An adapter takes a job's inputs and returns the call to time. Only what a user would already have,
such as a dataframe or a compiled function, is made outside that call.
"""

# Each rival runs in an environment of its own, because several hold NumPy to an old version. The
# first requirement is the tool itself. An adapter that is not listed runs in this environment.
REQUIREMENTS = {
    "adelie": ["adelie"],
    "causaltensor": ["causaltensor"],
    "cvxpy": ["cvxpy", "clarabel"],
    "diff_diff": ["diff-diff"],
    "jax": ["jax"],
    "numba": ["numba", "scipy"],
    "pyfixest": ["pyfixest"],
    "robpy": ["robpy"],
    "sklearn": ["scikit-learn"],
    "statsmodels": ["statsmodels"],
    "thrml": ["thrml", "networkx"],
}
