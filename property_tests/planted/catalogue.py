"""Every implementation in this package, as a `Target` that a worker process can load."""

from pcd_testing import Target

from . import correct, cosmos_faults, dtype_faults, solver_faults, state_faults, step_faults

KINDS = {
    correct.Weighting: "weighting",
    correct.Cosmos: "scalarizer",
    correct.Solver: "solver",
    object: "aggregator",
}


def _targets(*modules):
    found = {}
    for module in modules:
        for name, value in vars(module).items():
            cls = value if isinstance(value, type) else type(value)
            if cls.__module__ == module.__name__ and value is not correct.Solver:
                kind = next(kind for base, kind in KINDS.items() if issubclass(cls, base))
                found[name] = Target(kind, f"{module.__file__}:{name}", name)
    return found


CORRECT = _targets(correct)
FAULTS = _targets(solver_faults, step_faults, state_faults, dtype_faults, cosmos_faults)
