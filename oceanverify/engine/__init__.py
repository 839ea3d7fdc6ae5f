"""From pairs and options to results. A score passes through these modules, in this order:

1. `pairs` finds the two sides, and `resolving` turns the options into a `sample.Sample`.
2. `passes` runs each formula on a probe from `moments`, to learn which statistics it needs.
3. `jobs` cuts the sample into `blocks`, and adds them to one of the `states`.
4. `rows` lays each block out for the compiled loops of `moment_kernels`, `staging` and `kernels`.
5. The formulas finish the state, and `results` labels what they give.

A *cell* is one position of a result. A *block* is a cut of the arrays that fits in cache; a *chunk*
is one of Dask's. A *row* is a line of values within a block, which a compiled loop runs along.
"""
