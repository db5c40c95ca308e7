"""What would each network's users have done had they all seen the product?

A unit is a ring of 20 users, each with a covariate v, an exposure a and an engagement y, all ±1.
Something unobserved makes some networks both more exposed and less engaged.
"""

import numpy as np

import elsewise as ew

NETWORKS, USERS = 2000, 20
SPINS = ew.Levels([-1, 1])
v, a, y = (list(range(role, 3 * USERS, 3)) for role in range(3))

# The truth: how users act on one another, and each network's hidden field.
steps = np.abs(np.subtract.outer(range(USERS), range(USERS)))
linked = np.isin(np.minimum(steps, USERS - steps), [1, 2])
same_user = [[0, 0.08, 0.08], [0.08, 0, 0.12], [0.08, 0.12, 0]]
neighbours = [[0, 0, 0], [0, 0, 0.03], [0, 0.03, 0.04]]
coupling = np.kron(np.eye(USERS), same_user) + np.kron(linked, neighbours)
rng = np.random.default_rng(0)
hidden = rng.normal(size=(NETWORKS, 1)) * [0.2, 0.3, -0.35] + 0.1 * rng.normal(size=(NETWORKS, 3))
field = np.tile(hidden, USERS)
data = ew.sample(field, coupling, SPINS)

all_exposed = {column: data[:, column] for column in v} | dict.fromkeys(a, 1)
reruns = (ew.sample(field, coupling, SPINS, 20, all_exposed, seed) for seed in range(1, 301))
truth = sum(rerun[:, y] for rerun in reruns) / 300

# The analysis sees one row a network, and is told only which columns measure the same thing.
roles = {"covariates": {"v": v}, "interventions": {"a": a}, "outcomes": {"y": y}}
model = ew.fit(data, **roles)
ours = model.counterfactual({"a": 1}).mean
naive = ew.fit(data, **roles, unit_fields=ew.Shared()).counterfactual({"a": 1}).mean

print(model.summary())
print("\nMean engagement had every user been exposed")
print(
    f"{'network':>8} {'observed':>9} {'truth':>7} {'elsewise':>9} {'ignoring the confounder':>24}"
)
for i in range(10):
    seen, true, found, ignoring = (each[i].mean() for each in (data[:, y], truth, ours, naive))
    print(f"{i:8} {seen:9.2f} {true:7.2f} {found:9.2f} {ignoring:24.2f}")
errors = [np.sqrt(np.mean((each - truth) ** 2)) for each in (ours, naive)]
print(f"{'RMSE over all users':>26} {errors[0]:9.3f} {errors[1]:24.3f}")
