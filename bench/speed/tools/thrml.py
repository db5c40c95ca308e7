"""Block Gibbs sampling over a colouring of the graph, compiled, with the chains mapped."""

import jax
import jax.numpy as jnp
import networkx
import numpy as np
from thrml import Block, SamplingSchedule, SpinNode, sample_states
from thrml.models import IsingEBM, IsingSamplingProgram


def spins(field, coupling, sweeps):
    nodes = [SpinNode() for _ in coupling]
    t, u = np.nonzero(np.triu(coupling))
    edges = [(nodes[a], nodes[b]) for a, b in zip(t, u, strict=True)]
    colour = networkx.greedy_color(networkx.from_numpy_array(coupling), strategy="DSATUR")
    blocks = [Block([nodes[a] for a in colour if colour[a] == c]) for c in set(colour.values())]
    schedule = SamplingSchedule(n_warmup=sweeps, n_samples=1, steps_per_sample=1)

    def chain(key, biases):
        model = IsingEBM(nodes, edges, biases, jnp.asarray(2 * coupling[t, u]), jnp.array(1.0))
        start = [jnp.ones(len(block), dtype=bool) for block in blocks]
        program = IsingSamplingProgram(model, blocks, [])
        return sample_states(key, program, schedule, start, [], [Block(nodes)])[0][0]

    chains = jax.jit(jax.vmap(chain))
    keys, biases = jax.random.split(jax.random.key(0), len(field)), jnp.asarray(field)
    return lambda: 2.0 * np.asarray(chains(keys, biases)) - 1
